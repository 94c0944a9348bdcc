#include "proxy/exchange/api_relay.h"

#include "proxy/exchange/reply.h"
#include "proxy/io/broker_rpc.h"
#include "proxy/io/quota.h"

struct api_relay {
    struct task task;
    struct stream *client;
    struct request request;
    struct pending_rpc rpc;
    struct buf body; /* of the call, and then of the answer */
    struct charge charge;
    unsigned status;
    struct buf allow;
    struct failure failure;
};

static void on_answer(struct pending_rpc *rpc, const struct message *answer)
{
    struct api_relay *self = CONTAINER_OF(rpc, struct api_relay, rpc);
    if (answer->type == MESSAGE_REPLY) {
        self->status = answer->reply.status;
        buf_add(&self->body, answer->reply.body);
        buf_add(&self->allow, answer->reply.allow);
    } else if (answer->type == MESSAGE_REFUSE) {
        failure_adopt(&self->failure, &answer->refuse);
    }
    task_wake(&self->task);
}

static void send_call(struct api_relay *self)
{
    const struct request *request = &self->request;
    rpc_send(&(struct message){
        .type = MESSAGE_CALL,
        .call = {rpc_begin(&self->rpc), request->caller, request->target.method,
                 request->target.path, buf_span(&self->body)},
    });
    buf_clear(&self->body);
}

static void read_body(struct api_relay *self)
{
    while (!self->rpc.id && !self->failure.refusal) {
        /* A request for an upgrade has no body, and no end comes before its answer. */
        struct part part = self->request.head->upgrade.len ? (struct part){.kind = PART_END}
                                                           : stream_read(self->client);
        head_free(part.head);
        if (part.kind == PART_NONE)
            return;
        if (part.kind == PART_ERROR)
            failure_set(&self->failure, part.refusal, "%s", part.why);
        else if (part.kind == PART_END)
            send_call(self);
        else if (buf_len(&self->body) + part.data.len > MESSAGE_CALL_BODY_MAX)
            failure_set(&self->failure, REFUSAL_BODY_TOO_LARGE,
                        "the body of a call to the API is at most %zu bytes",
                        MESSAGE_CALL_BODY_MAX);
        else
            buf_add(&self->body, part.data);
    }
}

/* A call that has gone to the broker is not failed, since it may have had its effect. */
static void count_memory(struct api_relay *self)
{
    uint64_t session = self->request.caller.session;
    size_t held = head_memory(self->request.head) + self->body.dirty;
    if (memory_charge(&self->charge, session, held) && !self->rpc.id && memory_is_over(session))
        failure_set(&self->failure, REFUSAL_RATE_LIMITED, MEMORY_REFUSAL "; " MEMORY_HINT);
}

static void run(struct task *task)
{
    struct api_relay *self = CONTAINER_OF(task, struct api_relay, task);

    if (self->client->is_broken)
        failure_set(&self->failure, REFUSAL_CLIENT_CLOSED, "the client has gone");
    if (task_is_late(task))
        failure_set(&self->failure, self->rpc.id ? REFUSAL_UNAVAILABLE : REFUSAL_BAD_REQUEST,
                    "the call did not finish within limits.head_timeout");
    read_body(self);
    count_memory(self);

    if (self->status)
        reply_json(self->client, self->status, buf_span(&self->body), buf_span(&self->allow));
    else if (self->failure.refusal)
        reply_refusal(self->client, NULL, &self->failure);
    else
        return;

    stream_close(self->client);
    rpc_end(&self->rpc);
    task_end(task);
    head_free(self->request.head);
    buf_free(&self->body);
    buf_free(&self->allow);
    memory_release(&self->charge);
    failure_free(&self->failure);
    mem_free(self);
}

void api_relay_start(struct stream *client, const struct request *request)
{
    struct api_relay *self = NEW(struct api_relay);
    task_init(&self->task, run);
    self->client = client;
    self->request = *request;
    self->rpc.on_answer = on_answer;
    client->user = &self->task;

    if (request->head->has_body)
        stream_invite_body(client, request->head);
    task_set_deadline(&self->task, current_limit(LIMIT_HEAD_TIMEOUT));
    task_wake(&self->task);
}
