#include "proxy/exchange/forward.h"

#include "proxy/io/broker_rpc.h"

/* A body up to this size is kept, in case an idempotent request must be sent again. */
#define REPLAY_MAX (64 * KIB)

void forward_connect(struct exchange *self)
{
    bool must_be_sure = !request_is_idempotent(&self->request);
    struct stream *upstream = ticket_redeem(&self->ticket, must_be_sure, &self->failure);
    if (!upstream) {
        if (!self->task.deadline)
            task_set_deadline(&self->task, current_limit(LIMIT_CONNECT_TIMEOUT));
        return;
    }
    self->phase = FORWARDING;
    self->down.from = upstream;
    stream_write(upstream, (struct part){.kind = PART_HEAD, .head = self->request.head});
    stream_write(upstream, (struct part){.kind = PART_DATA, .data = buf_span(&self->replay)});
    if (self->up.has_ended)
        stream_write(upstream, (struct part){.kind = PART_END});
    exchange_note_progress(self);
}

static void forget_replay(struct exchange *self)
{
    self->retries_left = 0;
    buf_free(&self->replay);
}

static void reconnect(struct exchange *self)
{
    stream_close(TAKE(self->down.from));
    self->phase = CONNECTING;
    task_clear_deadline(&self->task);
    task_wake(&self->task);
}

/* A pooled connection can close just as it is reused. That is no fault of the request. */
static bool try_again(struct exchange *self)
{
    const struct stream *upstream = self->down.from;
    bool is_harmless = upstream->loss == STREAM_UNTOUCHED ||
                       (upstream->loss == STREAM_STALE && request_is_idempotent(&self->request));
    if (!is_harmless || self->retries_left == 0)
        return false;

    /* A request that may have run is sent once more at most. */
    self->ticket.wants_fresh = upstream->loss == STREAM_STALE;
    self->retries_left = self->ticket.wants_fresh ? 0 : self->retries_left - 1;
    reconnect(self);
    return true;
}

/* Each of the two sees a part on its way, and says whether it goes on. */
static bool pass_request_part(struct exchange *self, struct part *part)
{
    if (part->kind == PART_ERROR) {
        failure_set(&self->failure, part->refusal, "%s", part->why);
        return false;
    }
    /* The broker has not seen trailers, and someone else's key could be among them. */
    if (part->head && self->drops_cookies)
        head_free_at(&part->head);
    if (part->head || buf_len(&self->replay) + part->data.len > REPLAY_MAX)
        forget_replay(self);
    if (self->retries_left)
        buf_add(&self->replay, part->data);
    return true;
}

/* gRPC's form of a 401 is status 16, UNAUTHENTICATED, in the head or in the trailers. */
static bool rejects_credentials(const struct part *part)
{
    const struct field *grpc = head_find(part->head, SPAN("grpc-status"));
    return (part->kind == PART_HEAD && part->head->status == 401) ||
           (grpc && span_equal(grpc->value, SPAN("16")));
}

/* The broker hears of a 401 even if a filter then keeps it from the client. */
struct part forward_read_response(struct filter *bottom)
{
    struct exchange *self = CONTAINER_OF(bottom, struct exchange, down.bottom);
    struct part part = stream_read(self->down.from);
    if (part.head && !head_is_interim(part.head) && rejects_credentials(&part))
        rpc_send(&(struct message){MESSAGE_REJECTED, .rejected = {self->question.id}});
    return part;
}

/* P6: the upstream has answered once, so this is a request of its own. */
static void ask_to_resend(struct exchange *self)
{
    reconnect(self);
    self->phase = RECORDING;
    rpc_send(&(struct message){MESSAGE_RESEND, .resend = {self->question.id}});
}

static bool pass_response_part(struct exchange *self, struct part *part)
{
    if (part->kind == PART_ERROR) {
        if (part->wants_resend)
            ask_to_resend(self);
        else if (!try_again(self))
            failure_set(&self->failure, part->refusal, "no good response came from %s: %s",
                        self->request.target.host.name, part->why);
        return false;
    }
    if (!part->head)
        return true;
    forget_replay(self);
    head_remove(part->head, SPAN("alt-svc"));
    head_remove(part->head, SPAN("proxy-authenticate"));
    head_remove(part->head, SPAN("postern-error"));
    if (self->drops_cookies)
        head_remove(part->head, SPAN("set-cookie"));
    if (part->kind == PART_HEAD && !head_is_interim(part->head))
        self->status = part->head->status;
    return true;
}

/* Moves parts while there is room for them. */
static void relay(struct exchange *self, struct flow *flow, struct stream *to,
                  bool (*pass)(struct exchange *, struct part *))
{
    for (int parts = 0; !flow->has_ended && stream_has_room(to); parts++) {
        if (parts == PARTS_PER_RUN) {
            task_wake(&self->task);
            return;
        }
        struct part part = filter_read(flow->top);
        if (part.kind == PART_NONE || !pass(self, &part))
            return;
        stream_write(to, part);
        head_free(part.head);
        flow->bytes += part.data.len;
        flow->has_ended = part.kind == PART_END;
        exchange_note_progress(self);
    }
}

void forward_request(struct exchange *self)
{
    relay(self, &self->up, self->down.from, pass_request_part);
}

void forward_response(struct exchange *self)
{
    relay(self, &self->down, self->up.from, pass_response_part);
}
