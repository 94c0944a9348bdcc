#include "proxy/exchange/exchange.h"

#include "proxy/auth/inject.h"
#include "proxy/exchange/forward.h"
#include "proxy/exchange/pipeline.h"
#include "proxy/exchange/reply.h"
#include "proxy/io/broker_rpc.h"
#include "proxy/io/current_limits.h"

#define RETRIES_MAX 3

static struct part read_bottom(struct filter *filter)
{
    struct flow *flow = CONTAINER_OF(filter, struct flow, bottom);
    if (!flow->owes_head)
        return stream_read(flow->from);
    flow->owes_head = false;
    return (struct part){.kind = PART_HEAD};
}

static void init_flow(struct flow *flow, struct stream *from)
{
    *flow = (struct flow){.bottom.read = read_bottom, .top = &flow->bottom, .from = from};
}

static void authorize(struct exchange *self)
{
    struct auth_slot *slots = NULL;
    size_t slot_count = 0;
    if (!self->failure.refusal && !inject_list_claims(&self->request, &slots, &slot_count))
        failure_set(&self->failure, REFUSAL_HEAD_TOO_LARGE,
                    "there are more than %d headers and query parameters", MESSAGE_SLOTS_MAX);

    struct message message = request_question(&self->request, &self->failure);
    message.authorize.id = rpc_begin(&self->question);
    message.authorize.slots = slots;
    message.authorize.slot_count = slot_count;
    rpc_send(&message);
}

static void obey_lease(struct exchange *self, const struct message_lease *lease)
{
    struct head *head = self->request.head;

    self->phase = PREPARING;
    self->request.entry->leased_to = lease->session;
    self->up.bottom.session = self->down.bottom.session = lease->session;
    self->failure.request_id = span_dup(lease->request_id);
    if (self->failure.refusal)
        return;
    if (!inject_apply(&self->request, lease) ||
        !ticket_init(&self->ticket, &self->request.target, head, lease, &self->task)) {
        failure_set(&self->failure, REFUSAL_UNAVAILABLE,
                    "internal error: the request changed after it was authorized");
        return;
    }
    self->drops_cookies = lease->drop_cookies;
    if (lease->drop_cookies)
        head_remove(head, SPAN("cookie"));
    self->scrubbing.sender = (struct sender){
        .host = &self->request.target.host,
        .via = head->is_for_proxy ? &self->ticket.route.dial_host : NULL,
    };
    self->inspection = (struct inspection){lease->id, &self->task, &self->request, &self->failure};
    self->up.top = plan_request_filters(self->up.top, &self->inspection, lease);
    self->down.top =
        plan_response_filters(self->down.top, &self->inspection, lease, &self->scrubbing);
    self->retries_left = RETRIES_MAX;
}

/* The broker repeats a problem that the proxy found, but does not know its cure. */
static void obey_refusal(struct exchange *self, const struct message_refuse *refuse)
{
    AUTO_FREE char *hint = TAKE(self->failure.hint);
    bool is_repeated = refuse->refusal == self->failure.refusal;
    failure_adopt(&self->failure, refuse);
    if (hint && is_repeated) {
        mem_free(self->failure.hint);
        self->failure.hint = TAKE(hint);
    }
    self->phase = MAX(self->phase, PREPARING);
}

static void on_answer(struct pending_rpc *question, const struct message *answer)
{
    struct exchange *self = CONTAINER_OF(question, struct exchange, question);

    if (answer->type == MESSAGE_LEASE && self->phase == AUTHORIZING) {
        obey_lease(self, &answer->lease);
    } else if (answer->type == MESSAGE_PEEK && self->phase == AUTHORIZING && !self->preview) {
        self->up.top = self->preview =
            filter_preview(self->up.top, question->id, request_shown_query(&self->request),
                           self->request.head->upgrade.len > 0);
    } else if (answer->type == MESSAGE_REPLY && self->phase == AUTHORIZING) {
        if (!self->up.from->is_broken)
            reply_json(self->up.from, answer->reply.status, answer->reply.body,
                       answer->reply.allow);
        self->status = answer->reply.status;
        self->was_answered = true;
    } else if (answer->type == MESSAGE_RECORDED && self->phase == RECORDING) {
        self->phase = CONNECTING;
    } else if (answer->type == MESSAGE_REFUSE || answer->type == MESSAGE_ABORT) {
        obey_refusal(self, &answer->refuse);
        self->was_refused = answer->type == MESSAGE_REFUSE;
    }
    task_clear_deadline(&self->task);
    task_wake(&self->task);
}

/* A filter wants a body that the client holds back until it is asked for. */
static void invite_body(struct exchange *self)
{
    if (!head_find(self->request.head, SPAN("expect")))
        return;
    head_remove(self->request.head, SPAN("expect"));
    reply_bare(self->up.from, 100);
}

/* A bad body ends the exchange without waiting for the broker's answer. */
static void show_body(struct exchange *self)
{
    struct part part = filter_preview_fill(self->preview);
    if (part.kind == PART_ERROR) {
        failure_set(&self->failure, part.refusal, "%s", part.why);
        self->phase = PREPARING;
    } else {
        invite_body(self);
    }
}

static void prepare(struct exchange *self)
{
    struct part part = {.kind = PART_DATA};
    for (int parts = 0; part.kind == PART_DATA && parts < PARTS_PER_RUN; parts++)
        part = filter_read(self->up.top);

    if (part.kind == PART_HEAD) {
        self->phase = CONNECTING;
        task_clear_deadline(&self->task);
    } else if (part.kind == PART_ERROR) {
        failure_set(&self->failure, part.refusal, "%s", part.why);
    } else {
        invite_body(self);
        exchange_note_progress(self);
        task_wake(part.kind == PART_DATA ? &self->task : NULL);
    }
}

static void time_out(struct exchange *self)
{
    const char *host = self->request.target.host.name;
    enum limit limit = self->phase == CONNECTING ? LIMIT_CONNECT_TIMEOUT
                       : self->status            ? LIMIT_STALL_TIMEOUT
                                                 : LIMIT_RESPONSE_TIMEOUT;
    failure_set(&self->failure, REFUSAL_UPSTREAM_TIMEOUT, "%s did not answer in time", host);
    failure_hint(&self->failure, "the wait is limits.%s in the policy", limit_info(limit)->key);
}

static void report(const struct exchange *self)
{
    rpc_send_batched(&(struct message){
        .type = MESSAGE_REPORT,
        .report = {self->question.id, (uint16_t)self->status, self->up.bytes, self->down.bytes,
                   self->scrubbing.redactions, (uint8_t)self->failure.refusal, task_now()},
    });
}

/* After the head, a failure can only be shown by closing the stream with no end. */
static void finish(struct exchange *self)
{
    bool is_heard = self->failure.refusal != REFUSAL_CLIENT_CLOSED && !self->up.from->is_broken;
    if (self->failure.refusal && is_heard && !self->status)
        self->status = reply_refusal(self->up.from, self->request.head, &self->failure);
    if (!self->was_refused && !self->was_answered)
        report(self);

    stream_close(self->up.from);
    stream_close(self->down.from);
    ticket_free(&self->ticket);
    rpc_end(&self->question);
    task_end(&self->task);
    filter_free(self->up.top);
    filter_free(self->down.top);
    head_free(self->request.head);
    buf_free(&self->replay);
    memory_release(&self->charge);
    failure_free(&self->failure);
    mem_free(self);
}

static bool is_in(const struct exchange *self, unsigned phase)
{
    return self->phase == phase && !self->failure.refusal;
}

/* A response's end is the exchange's, unless the upstream goes on listening. */
static bool is_complete(const struct exchange *self)
{
    const struct stream *upstream = self->down.from;
    return self->down.has_ended &&
           (!upstream->ends_apart || self->up.has_ended || upstream->is_broken);
}

/* Whatever fills for an exchange also wakes it, so failing those that move stops all growth. */
static void count_memory(struct exchange *self)
{
    uint64_t session = self->up.bottom.session;
    memory_charge(&self->charge, session, head_memory(self->request.head) + self->replay.dirty);
    if (!session || self->failure.refusal || !memory_is_over(session))
        return;
    failure_set(&self->failure, REFUSAL_RATE_LIMITED, MEMORY_REFUSAL);
    failure_hint(&self->failure, MEMORY_HINT);
}

static void run(struct task *task)
{
    struct exchange *self = CONTAINER_OF(task, struct exchange, task);
    /* Nobody should approve a request that its client has given up, and may well send again. */
    bool awaits_operator =
        (self->phase == AUTHORIZING && self->preview) || self->inspection.is_held;
    bool is_abandoned = self->up.from->is_broken || (awaits_operator && self->up.from->has_hung_up);

    if (is_abandoned)
        failure_set(&self->failure,
                    self->up.from->is_malformed ? REFUSAL_BAD_REQUEST : REFUSAL_CLIENT_CLOSED,
                    "the client has gone");
    else if (task_is_late(task) && self->inspection.is_held)
        exchange_note_progress(self);
    else if (task_is_late(task))
        time_out(self);
    count_memory(self);

    if (is_in(self, AUTHORIZING) && self->preview)
        show_body(self);
    if (is_in(self, PREPARING))
        prepare(self);
    if (is_in(self, CONNECTING))
        forward_connect(self);
    if (is_in(self, FORWARDING))
        forward_request(self);
    if (is_in(self, FORWARDING))
        forward_response(self);

    if (self->was_answered || is_complete(self) || is_abandoned ||
        (self->failure.refusal && self->phase != AUTHORIZING))
        finish(self);
}

void exchange_start(struct stream *client, const struct request *request, struct failure *problem)
{
    struct exchange *self = NEW(struct exchange);
    task_init(&self->task, run);
    self->request = *request;
    self->failure = *problem;
    *problem = (struct failure){0};
    self->question.on_answer = on_answer;
    init_flow(&self->up, client);
    self->up.owes_head = true;
    init_flow(&self->down, NULL);
    self->down.bottom.read = forward_read_response;
    client->user = &self->task;
    authorize(self);
}
