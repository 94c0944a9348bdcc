#include "proxy/exchange/api_relay.h"

#include "proxy/exchange/reply.h"
#include "proxy/io/broker_rpc.h"
#include "proxy/io/current_limits.h"
#include "proxy/io/memory_quota.h"

struct call {
    struct task task;
    struct stream *client;
    struct request request;
    struct pending_rpc question;
    struct buf body; /* of the call, and then of the answer */
    struct charge charge;
    unsigned status;
    struct buf allow;
    struct failure failure;
};

static void on_answer(struct pending_rpc *question, const struct message *answer)
{
    struct call *call = CONTAINER_OF(question, struct call, question);
    if (answer->type == MESSAGE_REPLY) {
        call->status = answer->reply.status;
        buf_add(&call->body, answer->reply.body);
        buf_add(&call->allow, answer->reply.allow);
    } else if (answer->type == MESSAGE_REFUSE) {
        failure_adopt(&call->failure, &answer->refuse);
    }
    task_wake(&call->task);
}

static void ask(struct call *call)
{
    const struct request *request = &call->request;
    rpc_send(&(struct message){
        .type = MESSAGE_CALL,
        .call = {rpc_begin(&call->question), request->caller, request->target.method,
                 request->target.path, buf_span(&call->body)},
    });
    buf_clear(&call->body);
}

static void read_body(struct call *call)
{
    while (!call->question.id && !call->failure.refusal) {
        /* A request for an upgrade has no body, and no end comes before its answer. */
        struct part part = call->request.head->upgrade.len ? (struct part){.kind = PART_END}
                                                           : stream_read(call->client);
        head_free(part.head);
        if (part.kind == PART_NONE)
            return;
        if (part.kind == PART_ERROR)
            failure_set(&call->failure, part.refusal, "%s", part.why);
        else if (part.kind == PART_END)
            ask(call);
        else if (buf_len(&call->body) + part.data.len > MESSAGE_CALL_BODY_MAX)
            failure_set(&call->failure, REFUSAL_BODY_TOO_LARGE,
                        "the body of a call to the API is at most %zu bytes",
                        MESSAGE_CALL_BODY_MAX);
        else
            buf_add(&call->body, part.data);
    }
}

/* A call that has been made gets its answer. */
static void count_memory(struct call *call)
{
    uint64_t session = call->request.caller.session;
    size_t held = head_memory(call->request.head) + call->body.dirty;
    if (memory_charge(&call->charge, session, held) && !call->question.id &&
        memory_is_over(session))
        failure_set(&call->failure, REFUSAL_RATE_LIMITED, MEMORY_REFUSAL "; " MEMORY_HINT);
}

static void run(struct task *task)
{
    struct call *call = CONTAINER_OF(task, struct call, task);

    if (call->client->is_broken)
        failure_set(&call->failure, REFUSAL_CLIENT_CLOSED, "the client has gone");
    if (task_is_late(task))
        failure_set(&call->failure, call->question.id ? REFUSAL_UNAVAILABLE : REFUSAL_BAD_REQUEST,
                    "the call did not finish within limits.head_timeout");
    read_body(call);
    count_memory(call);

    if (call->status)
        reply_json(call->client, call->status, buf_span(&call->body), buf_span(&call->allow));
    else if (call->failure.refusal)
        reply_refusal(call->client, NULL, &call->failure);
    else
        return;

    stream_close(call->client);
    rpc_end(&call->question);
    task_end(task);
    head_free(call->request.head);
    buf_free(&call->body);
    buf_free(&call->allow);
    memory_release(&call->charge);
    failure_free(&call->failure);
    mem_free(call);
}

void call_start(struct stream *client, const struct request *request)
{
    struct call *call = NEW(struct call);
    task_init(&call->task, run);
    call->client = client;
    call->request = *request;
    call->question.on_answer = on_answer;
    client->user = &call->task;

    if (request->head->has_body && head_find(request->head, SPAN("expect")))
        reply_bare(client, 100);
    task_set_deadline(&call->task, current_limit(LIMIT_HEAD_TIMEOUT));
    task_wake(&call->task);
}
