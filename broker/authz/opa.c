/*
 * The gate that puts each request to an Open Policy Agent server's Data API, if the policy names
 * one. Sessions take turns at a bounded number of calls, so that a busy one cannot starve others.
 */
#include "broker/authz/display.h"
#include "broker/authz/gates.h"
#include "broker/httpclient/client.h"
#include "common/encode.h"
#include "common/json.h"
#include "common/timer.h"
#include "policy/rules/segment.h"

#define CALLS_MAX 32
#define RESPONSE_MAX (256 * KIB)
#define REASON_MAX 512
#define LOG_INTERVAL (10 * CLOCK_SECOND)

/* The gate's shared state. */
struct opa {
    TAILQ_HEAD(, opa_queue) turns; /* the queue whose turn is next comes first */
    struct table queues;           /* the same, by their session's number */
    size_t call_count;
    int64_t next_log; /* no failure is logged before this */
};

/* The queries of one session that wait for a call. It exists while there are any. */
struct opa_queue {
    TAILQ_HEAD(, opa_query) queries;
    TAILQ_ENTRY(opa_queue) link;
};

/* One request's time at the gate. It is in a queue, or has a call, or is answered. */
struct opa_query {
    const struct gate_context *context;
    struct inflight *inflight;
    struct event *timer;
    struct opa_queue *queue;
    struct http_call *call;
    size_t methods_allowed; /* the request's own comes first, and then each override */

    bool is_answered;
    enum opa_outcome outcome;
    struct error reason; /* for OPA_DENY it may be empty */
    TAILQ_ENTRY(opa_query) link;
};

/* The input and the result */

/* Servers disagree on whether such a divider ends the parameters, or is dropped with them. */
static bool has_divider_in_parameters(struct span path)
{
    for (struct span segment; segment_take(&path, 0, &segment);) {
        for (bool in_parameters = false; segment.len;) {
            int c = segment_take_char(&segment, READ_LOOSELY);
            if (in_parameters && (c == '/' || c == '\\'))
                return true;
            in_parameters |= c == ';';
        }
    }
    return false;
}

static json_t *describe_method(struct span method)
{
    AUTO_FREE char *text = span_dup(method);
    for (char *c = text; *c; c++) {
        if (*c >= 'a' && *c <= 'z')
            *c = (char)(*c - 'a' + 'A');
    }
    return display_text(span_of(text));
}

static json_t *describe_path(struct span path)
{
    AUTO_BUF struct buf plain = {0};
    percent_decode_unreserved(&plain, path);
    return display_text(buf_span(&plain));
}

/* As the most lenient server would read the path. */
static json_t *describe_segments(struct span path)
{
    const unsigned reading =
        READ_ESCAPED_SLASH | READ_BACKSLASH | READ_LATE_PARAMS | READ_NO_EMPTY | READ_LOOSELY;
    json_t *segments = mem_check(json_array());

    for (struct span segment; segment_take(&path, reading, &segment);) {
        AUTO_BUF struct buf text = {0};
        while (segment.len)
            buf_add_byte(&text, ascii_lower((char)path_take_fully_decoded(&segment)));
        json_array_append_new(segments, display_text(buf_span(&text)));
    }
    return segments;
}

static void add_input(struct buf *out, const struct access_request *request, struct span method)
{
    const struct session *session = request->session;
    const struct target *target = &request->target;

    json_auto_t *body = mem_check(
        json_pack("{s:{s:s, s:s?, s:s?, s:s, s:o, s:s, s:o, s:i, s:o, s:o, s:o}}", "input", "agent",
                  session->agent_name, "role", session->role_name, "principal", session->principal,
                  "session", session->id, "method", describe_method(method), "scheme",
                  scheme_name(target->scheme), "host", display_text(span_of(target->host.name)),
                  "port", (int)target->port, "path", describe_path(target->path), "segments",
                  describe_segments(target->path), "credentials", display_credentials(request)));
    json_add_line(out, body);
}

/* P7: anything but a plain true or false is a failure. A false leaves its reason in `err` too. */
static bool read_result(const struct http_response *response, bool *is_allowed, struct error *err)
{
    if (response->failure)
        return FAIL(err, "%s", response->failure->text);
    if (response->status != 200)
        return FAIL(err, "it answered with status %u", response->status);
    json_auto_t *document = json_read(response->body, err);
    TRY(document);

    const json_t *result = json_object_get(document, "result");
    const json_t *allow = json_is_object(result) ? json_object_get(result, "allow") : result;
    if (!allow)
        return FAIL(err, "the decision is undefined; check the path of opa.url, and give the rule "
                         "a default");
    if (!json_is_boolean(allow))
        return FAIL(err, "the decision is neither true nor false");
    *is_allowed = json_is_true(allow);
    error_format(err, "%.*s", REASON_MAX, json_text(result, "reason") ?: "");
    return true;
}

/* Taking turns */

static struct span queue_key(const struct opa_query *query)
{
    return TABLE_KEY(query->inflight->request.session->number);
}

static void enqueue(struct opa *opa, struct opa_query *query)
{
    query->queue = table_get(&opa->queues, queue_key(query));
    if (!query->queue) {
        if (!opa->queues.count)
            TAILQ_INIT(&opa->turns);
        query->queue = NEW(struct opa_queue);
        TAILQ_INIT(&query->queue->queries);
        TAILQ_INSERT_TAIL(&opa->turns, query->queue, link);
        table_put(&opa->queues, queue_key(query), query->queue);
    }
    TAILQ_INSERT_TAIL(&query->queue->queries, query, link);
}

/* The rest of its session's queue takes the last turn. */
static void dequeue(struct opa *opa, struct opa_query *query)
{
    struct opa_queue *queue = TAKE(query->queue);

    TAILQ_REMOVE(&queue->queries, query, link);
    TAILQ_REMOVE(&opa->turns, queue, link);
    if (!TAILQ_EMPTY(&queue->queries))
        TAILQ_INSERT_TAIL(&opa->turns, queue, link);
    else
        mem_free(table_remove(&opa->queues, queue_key(query)));
    /* The gate has no destructor, so it holds no memory while it is idle. */
    if (!opa->queues.count)
        table_free(&opa->queues, NULL);
}

static http_done_fn on_response;

static void start_call(struct opa_query *query)
{
    const struct access_request *request = &query->inflight->request;
    size_t index = query->methods_allowed;
    AUTO_BUF struct buf body = {0};

    add_input(&body, request, index ? request->overrides[index - 1] : request->target.method);
    const struct http_request post = {
        .url = request->policy->opa.url,
        .headers = {"Content-Type: application/json"},
        .body = buf_span(&body),
        .is_public = true,
        .time_limit = OPA_TIMEOUT_MAX,
        .size_limit = RESPONSE_MAX,
    };
    query->call =
        http_start(secret_cache_http(query->context->runtime->secrets), &post, on_response, query);
}

static void start_calls(struct opa *opa)
{
    for (; opa->call_count < CALLS_MAX && opa->queues.count; opa->call_count++) {
        struct opa_query *query = TAILQ_FIRST(&TAILQ_FIRST(&opa->turns)->queries);
        dequeue(opa, query);
        start_call(query);
    }
}

/* Gives up the query's place in its queue, or its call, whose turn goes to another. */
static void cancel(struct opa_query *query)
{
    struct opa *opa = query->context->shared;
    timer_free(TAKE(query->timer));
    if (query->queue)
        dequeue(opa, query);
    else
        opa->call_count--;
    http_cancel(TAKE(query->call));
    start_calls(opa);
}

static void conclude(struct opa_query *query, enum opa_outcome outcome)
{
    cancel(query);
    query->is_answered = true;
    query->outcome = outcome;
    query->context->counters->opa[outcome]++;
    event_active(inflight_wake_event(query->inflight), EV_TIMEOUT, 0);
}

static void on_response(void *context, const struct http_response *response)
{
    struct opa_query *query = context;
    bool is_allowed = false;

    query->call = NULL;
    if (!read_result(response, &is_allowed, &query->reason))
        conclude(query, OPA_FAILURE);
    else if (is_allowed && query->methods_allowed++ < query->inflight->request.override_count)
        start_call(query);
    else
        conclude(query, is_allowed ? OPA_ALLOW : OPA_DENY);
}

static void on_timeout(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct opa_query *query = context;
    error_format(&query->reason, "it did not answer within opa.timeout");
    conclude(query, OPA_FAILURE);
}

/* The gate */

static enum gate_answer begin(const struct gate_context *context, struct inflight *inflight,
                              struct decision *decision)
{
    if (has_divider_in_parameters(inflight->request.target.path)) {
        decision_refuse(
            decision, REFUSAL_BAD_REQUEST,
            "the path has %%2F or a backslash after a ';' in one segment, which servers "
            "read differently, so OPA cannot judge it; remove one of them");
        return GATE_REFUSE;
    }
    struct opa_query *query = inflight->gate_state = NEW(struct opa_query);
    query->context = context;
    query->inflight = inflight;
    query->timer = mem_check(evtimer_new(context->runtime->loop, on_timeout, query));
    timer_set(query->timer, inflight->request.policy->opa.timeout);
    enqueue(context->shared, query);
    start_calls(context->shared);
    return GATE_WAIT;
}

/* Where OPA is, and what is wrong with it, is for the operator alone. */
static void refuse_for_failure(struct opa *opa, const char *cause, struct decision *decision)
{
    if (clock_steady() >= opa->next_log) {
        log_line("requests are refused, because OPA gives no decision: %s", cause);
        opa->next_log = clock_steady() + LOG_INTERVAL;
    }
    decision_refuse(decision, REFUSAL_UNAVAILABLE,
                    "OPA gave no decision, and no request leaves without one");
    decision_hint(decision, "Postern's own output tells the operator why");
}

static enum gate_answer check(const struct gate_context *context, struct inflight *inflight,
                              struct decision *decision)
{
    const struct opa_query *query = inflight->gate_state;
    if (!query)
        return inflight->request.policy->opa.url ? begin(context, inflight, decision) : GATE_PASS;
    if (!query->is_answered)
        return GATE_WAIT;
    if (query->outcome == OPA_ALLOW) /* P3 */
        return GATE_PASS;

    const char *reason = query->reason.text;
    decision->refused_by = "opa";
    if (query->outcome == OPA_DENY)
        decision_refuse(decision, REFUSAL_DENIED, "the OPA policy denies this request%s%s",
                        *reason ? ": " : "", reason);
    else
        refuse_for_failure(context->shared, reason, decision);
    return GATE_REFUSE;
}

static void release(struct inflight *inflight)
{
    struct opa_query *query = inflight->gate_state;
    if (!query->is_answered)
        cancel(query);
    mem_free(query);
}

/* A request that has not left must be judged by the server that the policy names now. */
static void list_requirements(const struct inflight *inflight, const struct access_request *request,
                              struct requirements *list)
{
    if (inflight->state != INFLIGHT_LEASED)
        REQUIREMENTS_ADD_SETTING(list, mem_format("opa %s", request->policy->opa.url ?: ""));
}

const struct gate gate_opa = {check, release, list_requirements, .shared_size = sizeof(struct opa)};
