#include "broker/session/records.h"

#include "broker/broker.h"
#include "broker/metrics.h"
#include "common/clock.h"

/* For callers with no session: this many records at once, and then one in each interval. */
#define STRANGER_BURST 100
#define STRANGER_INTERVAL CLOCK_SECOND
#define STRANGER_PATH_MAX 256

static void add_session(struct audit *audit, const struct session *session)
{
    if (session)
        allowance_charge_record(session->allowance);
    audit_text(audit, "session", session ? session->id : NULL);
    audit_text(audit, "agent", session ? session->agent_name : NULL);
    if (session && session->role_name)
        audit_text(audit, "role", session->role_name);
    if (session && session->principal)
        audit_text(audit, "principal", session->principal);
}

void records_begin(struct audit *audit, const char *event, const struct session *session)
{
    audit_begin(audit, event);
    add_session(audit, session);
}

/* By credential, the variables that hold its placeholder. */
static json_t *list_variables(const struct exports *exports)
{
    json_t *all = mem_check(json_object());
    for (size_t i = 0; i < exports->count; i++) {
        const struct export *export = &exports->items[i];
        if (export->kind != EXPORT_VARIABLE || !export->credential)
            continue;
        const char *credential = export->credential->name;
        if (!json_object_get(all, credential))
            json_object_set_new(all, credential, json_array());
        json_array_append_new(json_object_get(all, credential), json_string(export->name));
    }
    return all;
}

void records_new_session(const struct session *session, const json_t *description)
{
    static const char *const recorded[] = {"expires_at", "scopes", "listen",
                                           "from",       "dir",    "placeholder_ids"};
    struct audit *audit = session->broker->audit;

    records_begin(audit, "session_new", session);
    for (size_t i = 0; i < COUNT_OF(recorded); i++)
        audit_json(audit, recorded[i], json_object_get(description, recorded[i]));
    json_auto_t *variables = list_variables(&session->agent->exports);
    audit_json(audit, "variables", variables);
    audit_end(audit);
}

/* The first use has fields of its own; any others go in `also`, as CREDENTIAL[:TOKEN_ID],... */
static void add_uses(struct audit *audit, const struct use *uses, size_t count)
{
    audit_text(audit, "credential", uses->holding ? cached_secret_name(uses->holding) : NULL);
    audit_text(audit, "token_id", uses->token ? uses->token->id : NULL);
    if (count < 2)
        return;

    AUTO_BUF struct buf also = {0};
    for (size_t i = 1; i < count; i++) {
        buf_add_byte(&also, ',');
        buf_add_text(&also, cached_secret_name(uses[i].holding));
        if (uses[i].token) {
            buf_add_byte(&also, ':');
            buf_add_text(&also, uses[i].token->id);
        }
    }
    audit_span(audit, "also", span_skip(buf_span(&also), 1));
}

void records_add_target(struct audit *audit, const struct request *request, struct span host)
{
    AUTO_BUF struct buf scratch = {0};
    struct span path = request_plain_path(request, &scratch);

    if (!request->session)
        path = span_head(path, STRANGER_PATH_MAX);
    audit_span(audit, "method", request->target.method);
    audit_text(audit, "scheme", scheme_name(request->target.scheme));
    audit_span(audit, "host", host);
    audit_number(audit, "port", request->target.port);
    audit_span(audit, "path", span_take_until(&path, '?'));
}

void records_request(struct audit *audit, const char *id, const struct request *request,
                     struct span host, const struct decision *decision)
{
    metrics_count_request(decision->refusal);
    audit_begin(audit, "request");
    audit_text(audit, "id", id);
    add_session(audit, request->session);
    records_add_target(audit, request, host);
    audit_text(audit, "verdict", decision->refusal ? "deny" : "allow");
    audit_text(audit, "rule", decision->rule ? decision->rule->text : NULL);
    if (decision->decider)
        audit_text(audit, "by", decision->decider);
    if (decision->refusal) {
        add_uses(audit, &decision->culprit, 1);
        audit_text(audit, "error", refusal_info(decision->refusal)->code);
    } else {
        add_uses(audit, decision->uses, decision->use_count);
    }
    audit_end(audit);
}

void records_response(struct audit *audit, const char *id, const struct message_report *report,
                      int64_t ms)
{
    metrics_count_response(report, ms);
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

bool records_admit_stranger(struct strangers *strangers)
{
    const struct rate_limiter_terms terms = {1, STRANGER_INTERVAL, STRANGER_BURST};
    bool is_admitted = rate_limiter_admit(&strangers->pace, terms, clock_steady());
    strangers->unrecorded += !is_admitted;
    return is_admitted;
}

void records_count_strangers(struct audit *audit, struct strangers *strangers)
{
    if (!strangers->unrecorded)
        return;
    audit_begin(audit, "strangers");
    audit_number(audit, "refused", strangers->unrecorded);
    audit_end(audit);
    strangers->unrecorded = 0;
}
