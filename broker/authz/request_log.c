#include "broker/authz/request_log.h"

#include "common/encode.h"
#include "common/random.h"

#define ID_DIGITS 12
#define UNAUTHENTICATED_PATH_MAX 256

void request_log_init(struct request_log *log, struct audit *audit)
{
    *log = (struct request_log){audit};
    random_text(log->id_prefix, sizeof log->id_prefix - 1);
}

void request_log_new_id(struct request_log *log, char id[REQUEST_ID_SIZE])
{
    uint64_t count = ++log->id_count;
    char *next = stpcpy(stpcpy(id, "req_"), log->id_prefix);

    for (unsigned digit = ID_DIGITS; digit--;)
        *next++ = hex_digit((unsigned)(count >> 4 * digit));
    *next = '\0';
}

void request_log_add_target(struct audit *audit, const struct access_request *request)
{
    const struct target *target = &request->target;
    AUTO_BUF struct buf scratch = {0};
    struct span path = request_plain_path(request, &scratch);

    if (!request->session)
        path = span_head(path, UNAUTHENTICATED_PATH_MAX);
    audit_span(audit, "method", target->method);
    audit_text(audit, "scheme", scheme_name(target->scheme));
    audit_span(audit, "host",
               target->host.name[0] ? span_of(target->host.name) : request->bad_host);
    audit_number(audit, "port", target->port);
    audit_span(audit, "path", span_take_until(&path, '?'));
}

/* The first use has fields of its own; any others go in `also`, as CREDENTIAL[:TOKEN_ID],... */
static void add_uses(struct audit *audit, const struct secret_use *uses, size_t count)
{
    audit_text(audit, "credential", count ? cached_secret_name(uses->secret) : NULL);
    audit_text(audit, "token_id", count && uses->token ? uses->token->id : NULL);
    if (count < 2)
        return;

    AUTO_BUF struct buf also = {0};
    for (const struct secret_use *use = uses + 1; use < uses + count; use++)
        buf_printf(&also, ",%s%s%s", cached_secret_name(use->secret), use->token ? ":" : "",
                   use->token ? use->token->id : "");
    audit_span(audit, "also", span_skip(buf_span(&also), 1));
}

/* The fields that most requests do not have. */
static void add_reasons(struct audit *audit, const struct access_request *request,
                        const struct decision *decision)
{
    const struct session_grant *grant =
        request->session ? grants_find_owner(&request->session->grants, decision->rule) : NULL;
    AUTO_BUF struct buf overrides = {0};

    for (size_t i = 0; i < request->override_count; i++)
        buf_printf(&overrides, "%s%.*s", i ? "," : "", SPAN_ARGS(request->overrides[i]));
    if (request->override_count)
        audit_span(audit, "overrides", buf_span(&overrides));
    if (decision->refused_by)
        audit_text(audit, "by", decision->refused_by);
    /* The message on a malformed request may quote more of it than the log holds. */
    if (request->session && refusal_info(decision->refusal)->status == 403)
        audit_span(audit, "reason", buf_span(&decision->message));
    if (decision->refusal == REFUSAL_NOT_ALLOWED && buf_len(&decision->hint))
        audit_span(audit, "hint", buf_span(&decision->hint));
    if (buf_len(&decision->suggestion))
        audit_span(audit, "suggestion", buf_span(&decision->suggestion));
    if (grant)
        audit_text(audit, "grant", grant->id);
    if (request->approval_id[0])
        audit_text(audit, "approval_id", request->approval_id);
    if (request->is_unlisted)
        audit_bool(audit, "unlisted", true);
}

void request_log_decision(struct request_log *log, const char *id,
                          const struct access_request *request, const struct decision *decision)
{
    struct audit *audit = log->audit;

    log->counters.requests[decision->refusal]++;
    audit_begin(audit, "request");
    audit_text(audit, "id", id);
    session_add_to_record(request->session, audit);
    request_log_add_target(audit, request);
    audit_text(audit, "verdict", decision->refusal ? "deny" : "allow");
    audit_text(audit, "rule", decision->rule ? decision->rule->text : NULL);
    add_reasons(audit, request, decision);
    if (decision->refusal) {
        add_uses(audit, &decision->offending_use, decision->offending_use.secret != NULL);
        audit_text(audit, "error", refusal_info(decision->refusal)->code);
    } else {
        add_uses(audit, request->uses, request->use_count);
    }
    audit_end(audit);
}

/* message_decode has checked that the report's error is a refusal that exists. */
static void count_response(struct counters *counters, const struct message_report *report,
                           int64_t ms)
{
    size_t bucket = 0;
    while (bucket < COUNT_OF(duration_bounds) && ms > duration_bounds[bucket])
        bucket++;
    counters->durations[bucket]++;
    counters->total_ms += (uint64_t)ms;
    counters->statuses[report->status / 100 < STATUS_CLASS_COUNT ? report->status / 100 : 0]++;
    counters->errors[report->error]++;
    counters->bytes_sent += report->bytes_sent;
    counters->bytes_received += report->bytes_received;
    counters->redactions += report->redactions;
}

void request_log_response(struct request_log *log, const char *id,
                          const struct message_report *report, int64_t ms)
{
    struct audit *audit = log->audit;

    count_response(&log->counters, report, ms);
    audit_begin(audit, "response");
    audit_text(audit, "id", id);
    audit_number(audit, "status", report->status);
    audit_number(audit, "bytes_sent", report->bytes_sent);
    audit_number(audit, "bytes_received", report->bytes_received);
    audit_number(audit, "ms", (uint64_t)ms);
    audit_number(audit, "redactions", report->redactions);
    audit_text(audit, "error", report->error ? refusal_info(report->error)->code : NULL);
    audit_end(audit);
}

void request_log_count_only(struct request_log *log, const struct message_report *report)
{
    log->counters.requests[report->error]++;
    count_response(&log->counters, report, 0);
}
