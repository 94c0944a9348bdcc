#include "broker/metrics.h"

#include <inttypes.h>

#include "broker/authz/approvals.h"

/* One family of series, as it is being written. */
struct family {
    struct buf *out;
    const char *name;
};

static struct family begin(struct buf *out, const char *name, const char *type, const char *help)
{
    buf_printf(out, "# HELP postern_%s %s\n# TYPE postern_%s %s\n", name, help, name, type);
    return (struct family){out, name};
}

static void add(struct family family, uint64_t value)
{
    buf_printf(family.out, "postern_%s %" PRIu64 "\n", family.name, value);
}

static void add_with(struct family family, const char *label, const char *text, uint64_t value)
{
    buf_printf(family.out, "postern_%s{%s=\"%s\"} %" PRIu64 "\n", family.name, label, text, value);
}

/* Two refusals may have one code, and a series must not come twice. */
static void add_by_code(struct family family, const char *labels, const uint64_t *by_refusal)
{
    for (enum refusal refusal = REFUSAL_NONE + 1; refusal < REFUSAL_COUNT; refusal++) {
        const char *code = refusal_info(refusal)->code;
        enum refusal last = refusal;
        uint64_t sum = 0;
        for (enum refusal other = REFUSAL_NONE + 1; other < REFUSAL_COUNT; other++) {
            if (strcmp(refusal_info(other)->code, code) == 0) {
                sum += by_refusal[other];
                last = other;
            }
        }
        if (last == refusal)
            buf_printf(family.out, "postern_%s{%scode=\"%s\"} %" PRIu64 "\n", family.name, labels,
                       code, sum);
    }
}

static void write_durations(struct buf *out, const struct counters *counts)
{
    struct family family = begin(out, "request_duration_seconds", "histogram",
                                 "From a request's head to the end of its response.");
    uint64_t sum = 0;

    for (size_t i = 0; i < COUNT_OF(duration_bounds); i++) {
        sum += counts->durations[i];
        buf_printf(out, "postern_%s_bucket{le=\"%g\"} %" PRIu64 "\n", family.name,
                   (double)duration_bounds[i] / (double)CLOCK_SECOND, sum);
    }
    sum += counts->durations[COUNT_OF(duration_bounds)];
    buf_printf(out, "postern_%s_bucket{le=\"+Inf\"} %" PRIu64 "\n", family.name, sum);
    buf_printf(out, "postern_%s_sum %.3f\n", family.name,
               (double)counts->total_ms / (double)CLOCK_SECOND);
    buf_printf(out, "postern_%s_count %" PRIu64 "\n", family.name, sum);
}

static void write_traffic(struct buf *out, const struct counters *counts)
{
    static const char *const classes[STATUS_CLASS_COUNT] = {"none", "1xx", "2xx",
                                                            "3xx",  "4xx", "5xx"};

    struct family family = begin(out, "requests_total", "counter", "Requests that were judged.");
    buf_printf(out, "postern_%s{verdict=\"allow\",code=\"none\"} %" PRIu64 "\n", family.name,
               counts->requests[REFUSAL_NONE]);
    add_by_code(family, "verdict=\"deny\",", counts->requests);

    family = begin(out, "responses_total", "counter",
                   "Exchanges that ended, by the status that the client got.");
    for (size_t i = 0; i < STATUS_CLASS_COUNT; i++)
        add_with(family, "status", classes[i], counts->statuses[i]);
    add_by_code(begin(out, "errors_total", "counter", "Exchanges that were refused or failed."), "",
                counts->errors);
    write_durations(out, counts);

    family = begin(out, "body_bytes_total", "counter", "Bodies, to and from upstreams.");
    add_with(family, "direction", "sent", counts->bytes_sent);
    add_with(family, "direction", "received", counts->bytes_received);
    add(begin(out, "redactions_total", "counter", "Secrets scrubbed from responses."),
        counts->redactions);
}

static void write_decisions(struct buf *out, const struct counters *counts,
                            const struct approvals *approvals)
{
    static const char *const outcomes[OPA_OUTCOME_COUNT] = {"allow", "deny", "failure"};

    struct family family = begin(out, "approvals_total", "counter", "Steps of approvals.");
    for (enum approval_step step = 0; step < APPROVAL_STEP_COUNT; step++)
        add_with(family, "outcome", approval_step_name(step), counts->approvals[step]);
    add(begin(out, "approvals_pending", "gauge", "Requests that wait for the operator."),
        approvals_count_waiting(approvals));

    family = begin(out, "opa_decisions_total", "counter", "Requests that were put to OPA.");
    for (size_t i = 0; i < OPA_OUTCOME_COUNT; i++)
        add_with(family, "outcome", outcomes[i], counts->opa[i]);
}

static void write_sessions(struct buf *out, const struct broker *broker)
{
    struct table_cursor cursor = {0};
    uint64_t paused = 0, minted = 0;

    for (const struct session *session; (session = sessions_next(broker->sessions, &cursor));) {
        paused += session->is_paused;
        minted += session_tokens_count_minted(session->tokens);
    }
    struct family family = begin(out, "sessions", "gauge", "Live sessions.");
    add_with(family, "state", "active", sessions_count(broker->sessions) - paused);
    add_with(family, "state", "paused", paused);
    add(begin(out, "tokens", "gauge", "Live minted tokens."), minted);
    add(begin(out, "requests_open", "gauge", "Exchanges that have not ended."),
        authz_count_open(broker->authz));
}

static void write_health(struct buf *out, const struct broker *broker)
{
    const char *name;
    size_t cursor = 0, failing = 0;
    while (secret_cache_next_failure(broker->runtime.secrets, SECRET_STAGE_REFRESH, &cursor, &name))
        failing++;

    add(begin(out, "audit_up", "gauge", "1 if the audit log can be written."),
        !audit_failure(broker->runtime.audit));
    add(begin(out, "proxy_up", "gauge", "1 if the proxy is running, and answers."),
        broker_proxy_responds(broker));
    add(begin(out, "credentials_failing", "gauge", "Credentials that cannot be read or renewed."),
        failing);
    add(begin(out, "proxy_starts_total", "counter", "Starts of the proxy, the first included."),
        broker->proxy_starts);
    add(begin(out, "start_time_seconds", "gauge", "When the broker started, since 1970."),
        (uint64_t)(broker->started_at / CLOCK_SECOND));
    add_with(begin(out, "build_info", "gauge", "Always 1."), "version", POSTERN_VERSION, 1);
}

void metrics_write(struct buf *out, const struct broker *broker)
{
    const struct counters *counts = &authz_log(broker->authz)->counters;
    write_traffic(out, counts);
    write_decisions(out, counts, authz_approvals(broker->authz));
    write_sessions(out, broker);
    write_health(out, broker);
}
