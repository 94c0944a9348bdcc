#include "broker/metrics.h"

#include <inttypes.h>

#include "broker/broker.h"

#define STATUS_CLASSES 6

/* In milliseconds. A model's answer takes minutes. */
static const int64_t bounds[] = {5, 25, 100, 250, 1000, 2500, 10000, 30000, 120000, 600000};

static struct {
    uint64_t requests[REFUSAL_COUNT], errors[REFUSAL_COUNT];
    uint64_t statuses[STATUS_CLASSES];
    uint64_t durations[COUNT_OF(bounds) + 1], total_ms;
    uint64_t bytes_sent, bytes_received, redactions;
    uint64_t approvals[APPROVAL_STEP_COUNT], opa[OPA_OUTCOME_COUNT];
    uint64_t proxy_starts;
} counts;

/* The proxy is not trusted to name one that exists. */
static enum refusal known(unsigned refusal)
{
    return refusal < REFUSAL_COUNT ? refusal : REFUSAL_UNAVAILABLE;
}

void metrics_count_request(enum refusal refusal)
{
    counts.requests[known(refusal)]++;
}

void metrics_count_response(const struct message_report *report, int64_t ms)
{
    size_t bucket = 0;
    while (bucket < COUNT_OF(bounds) && ms > bounds[bucket])
        bucket++;
    counts.durations[bucket]++;
    counts.total_ms += (uint64_t)ms;
    counts.statuses[report->status / 100 < STATUS_CLASSES ? report->status / 100 : 0]++;
    counts.errors[known(report->error)]++;
    counts.bytes_sent += report->bytes_sent;
    counts.bytes_received += report->bytes_received;
    counts.redactions += report->redactions;
}

void metrics_count_approval(enum approval_step step)
{
    counts.approvals[step]++;
}

void metrics_count_opa(enum opa_outcome outcome)
{
    counts.opa[outcome]++;
}

void metrics_count_proxy_start(void)
{
    counts.proxy_starts++;
}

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

static void write_durations(struct buf *out)
{
    struct family family = begin(out, "request_duration_seconds", "histogram",
                                 "From a request's head to the end of its response.");
    uint64_t sum = 0;

    for (size_t i = 0; i < COUNT_OF(bounds); i++) {
        sum += counts.durations[i];
        buf_printf(out, "postern_%s_bucket{le=\"%g\"} %" PRIu64 "\n", family.name,
                   (double)bounds[i] / (double)CLOCK_SECOND, sum);
    }
    sum += counts.durations[COUNT_OF(bounds)];
    buf_printf(out, "postern_%s_bucket{le=\"+Inf\"} %" PRIu64 "\n", family.name, sum);
    buf_printf(out, "postern_%s_sum %.3f\n", family.name,
               (double)counts.total_ms / (double)CLOCK_SECOND);
    buf_printf(out, "postern_%s_count %" PRIu64 "\n", family.name, sum);
}

static void write_traffic(struct buf *out)
{
    static const char *const classes[STATUS_CLASSES] = {"none", "1xx", "2xx", "3xx", "4xx", "5xx"};

    struct family family = begin(out, "requests_total", "counter", "Requests that were judged.");
    buf_printf(out, "postern_%s{verdict=\"allow\",code=\"none\"} %" PRIu64 "\n", family.name,
               counts.requests[REFUSAL_NONE]);
    add_by_code(family, "verdict=\"deny\",", counts.requests);

    family = begin(out, "responses_total", "counter", "Exchanges that ended, by what was told.");
    for (size_t i = 0; i < STATUS_CLASSES; i++)
        add_with(family, "status", classes[i], counts.statuses[i]);
    add_by_code(begin(out, "errors_total", "counter", "Exchanges that were refused or failed."), "",
                counts.errors);
    write_durations(out);

    family = begin(out, "body_bytes_total", "counter", "Bodies, to and from upstreams.");
    add_with(family, "direction", "sent", counts.bytes_sent);
    add_with(family, "direction", "received", counts.bytes_received);
    add(begin(out, "redactions_total", "counter", "Secrets scrubbed from responses."),
        counts.redactions);
}

static void write_decisions(struct buf *out, const struct broker *broker)
{
    static const char *const outcomes[OPA_OUTCOME_COUNT] = {"allow", "deny", "failure"};

    struct family family = begin(out, "approvals_total", "counter", "Steps of approvals.");
    for (enum approval_step step = 0; step < APPROVAL_STEP_COUNT; step++)
        add_with(family, "outcome", approvals_step_name(step), counts.approvals[step]);
    add(begin(out, "approvals_pending", "gauge", "Requests that wait for the operator."),
        broker->approvals.count);

    family = begin(out, "opa_decisions_total", "counter", "Requests that were put to OPA.");
    for (size_t i = 0; i < OPA_OUTCOME_COUNT; i++)
        add_with(family, "outcome", outcomes[i], counts.opa[i]);
}

static void write_sessions(struct buf *out, const struct broker *broker)
{
    struct table_cursor cursor = {0};
    uint64_t paused = 0, minted = 0;

    for (const struct session *session; (session = table_next(&broker->sessions.by_id, &cursor));) {
        paused += session->is_paused;
        minted += session->wallet.minted_count;
    }
    struct family family = begin(out, "sessions", "gauge", "Live sessions.");
    add_with(family, "state", "active", broker->sessions.by_id.count - paused);
    add_with(family, "state", "paused", paused);
    add(begin(out, "tokens", "gauge", "Live minted tokens."), minted);
    add(begin(out, "requests_open", "gauge", "Exchanges that have not ended."),
        broker->ledger.by_id.count);
}

static void write_health(struct buf *out, const struct broker *broker)
{
    add(begin(out, "audit_up", "gauge", "1 if the audit log can be written."),
        !audit_failure(broker->audit));
    add(begin(out, "proxy_up", "gauge", "1 if the proxy is running, and answers."),
        health_proxy_answers(broker));
    json_auto_t *failing = health_failing_credentials(broker, SECRET_STAGE_REFRESH);
    add(begin(out, "credentials_failing", "gauge", "Credentials that cannot be read or renewed."),
        json_array_size(failing));
    add(begin(out, "proxy_starts_total", "counter", "Starts of the proxy, the first included."),
        counts.proxy_starts);
    add(begin(out, "start_time_seconds", "gauge", "When the broker started, since 1970."),
        (uint64_t)(broker->started_at / CLOCK_SECOND));
    add_with(begin(out, "build_info", "gauge", "Always 1."), "version", POSTERN_VERSION, 1);
}

void metrics_write(struct buf *out, const struct broker *broker)
{
    write_traffic(out);
    write_decisions(out, broker);
    write_sessions(out, broker);
    write_health(out, broker);
}
