#include "broker/authz/opa.h"

#include "broker/authz/opa_document.h"
#include "broker/broker.h"
#include "broker/metrics.h"
#include "common/timer.h"

#define ANSWER_MAX (256 * KIB)
#define COMPLAINT_INTERVAL (10 * CLOCK_SECOND)

/* One request's time at the gate. It is in its session's line, or has a call, or is answered. */
struct opa_query {
    struct broker *broker;
    struct inflight *inflight;
    char *url;
    struct event *timer;
    struct http_call *call;
    size_t methods_allowed; /* its own comes first, and then each override */

    bool is_in_line, is_answered;
    enum opa_outcome outcome;
    struct buf reason;
    TAILQ_ENTRY(opa_query) link;
};

static void join_line(struct opa_query *query)
{
    struct opa *opa = &query->broker->opa;
    struct opa_line *line = &query->inflight->request.session->opa;

    if (TAILQ_EMPTY(&opa->lines))
        TAILQ_INIT(&opa->lines);
    if (TAILQ_EMPTY(&line->queries)) {
        TAILQ_INIT(&line->queries);
        TAILQ_INSERT_TAIL(&opa->lines, line, link);
    }
    TAILQ_INSERT_TAIL(&line->queries, query, link);
    query->is_in_line = true;
}

/* What is left of its line goes to the back. */
static void leave_line(struct opa_query *query)
{
    struct opa *opa = &query->broker->opa;
    struct opa_line *line = &query->inflight->request.session->opa;

    TAILQ_REMOVE(&line->queries, query, link);
    TAILQ_REMOVE(&opa->lines, line, link);
    if (!TAILQ_EMPTY(&line->queries))
        TAILQ_INSERT_TAIL(&opa->lines, line, link);
    query->is_in_line = false;
}

static void conclude(struct opa_query *query, enum opa_outcome outcome)
{
    query->is_answered = true;
    query->outcome = outcome;
    metrics_count_opa(outcome);
    gates_resume(query->broker, query->inflight);
}

static void on_answer(void *context, const struct http_response *answer);

static void call(struct opa_query *query)
{
    const struct request *request = &query->inflight->request;
    size_t index = query->methods_allowed;
    AUTO_BUF struct buf body = {0};

    opa_add_input(&body, query->inflight,
                  index ? request->overrides[index - 1] : request->target.method);
    const struct http_request post = {
        .url = query->url,
        .headers = {"Content-Type: application/json"},
        .body = buf_span(&body),
        .is_public = true,
        .time_limit = OPA_TIMEOUT_MAX,
        .size_limit = ANSWER_MAX,
    };
    query->broker->opa.calls++;
    query->call = http_start(secret_cache_http(query->broker->keyring), &post, on_answer, query);
}

static void serve_lines(struct opa *opa)
{
    while (opa->calls < OPA_CALLS_MAX && !TAILQ_EMPTY(&opa->lines)) {
        struct opa_query *query = TAILQ_FIRST(&TAILQ_FIRST(&opa->lines)->queries);
        leave_line(query);
        call(query);
    }
}

static void on_answer(void *context, const struct http_response *answer)
{
    struct opa_query *query = context;
    enum opa_outcome outcome = opa_read_answer(answer, &query->reason);

    query->call = NULL;
    query->broker->opa.calls--;
    if (outcome == OPA_ALLOW && query->methods_allowed++ < query->inflight->request.override_count)
        call(query);
    else
        conclude(query, outcome);
}

static void on_timeout(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct opa_query *query = context;
    buf_add_text(&query->reason, "it did not answer within opa.timeout");
    conclude(query, OPA_FAILURE);
}

static struct opa_query *begin(struct broker *broker, struct inflight *inflight)
{
    struct opa_query *query = NEW(struct opa_query);
    query->broker = broker;
    query->inflight = inflight;
    query->url = mem_strdup(broker->policy->opa.url);
    query->timer = mem_check(evtimer_new(broker->loop, on_timeout, query));
    timer_set(query->timer, broker->policy->opa.timeout);
    join_line(query);
    serve_lines(&broker->opa);
    return query;
}

/* Where OPA is, and what is wrong with it, is for the operator alone. */
static void refuse_for_failure(struct opa *opa, const char *why, struct decision *decision)
{
    if (clock_steady() >= opa->quiet_until) {
        log_line("requests are refused, because OPA gives no decision: %s", why);
        opa->quiet_until = clock_steady() + COMPLAINT_INTERVAL;
    }
    decision_refuse(decision, REFUSAL_UNAVAILABLE,
                    "OPA gave no decision, and no request leaves without one");
    decision_hint(decision, "Postern's own output tells the operator why");
}

static enum gate_answer check(struct broker *broker, struct inflight *inflight,
                              struct decision *decision)
{
    if (!inflight->wait && !broker->policy->opa.url)
        return GATE_PASS;
    if (!inflight->wait)
        inflight->wait = begin(broker, inflight);

    struct opa_query *query = inflight->wait;
    if (!query->is_answered)
        return GATE_HOLD;
    if (query->outcome == OPA_ALLOW)
        return GATE_PASS;

    const char *reason = buf_text(&query->reason);
    decision->decider = "opa";
    if (query->outcome == OPA_DENY)
        decision_refuse(decision, REFUSAL_DENIED, "the OPA policy denies this request%s%s",
                        *reason ? ": " : "", reason);
    else
        refuse_for_failure(&broker->opa, reason, decision);
    return GATE_REFUSE;
}

static void release(struct broker *broker, struct inflight *inflight)
{
    struct opa_query *query = inflight->wait;

    if (query->is_in_line)
        leave_line(query);
    if (query->call) {
        http_cancel(query->call);
        broker->opa.calls--;
    }
    timer_free(query->timer);
    buf_free(&query->reason);
    mem_free(query->url);
    mem_free(query);
    serve_lines(&broker->opa);
}

const struct gate gate_opa = {check, release};
