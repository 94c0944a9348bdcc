/*
 * The steps are in this file in the order in which they happen, and run() at the end takes them:
 *
 *   validate    done by validate.c before the exchange starts
 *   authorize   the broker judges the request, and answers with a lease
 *   inspect     filters check the request; its head still holds only tokens
 *   inject      the secrets go into a copy of the head
 *   forward     that copy goes to a verified connection, and the body follows
 *   scrub       the response comes back through filters that remove secrets
 *   report      the broker records the outcome
 */
#include "proxy/exchange/exchange.h"

#include "proxy/auth/inject.h"
#include "proxy/exchange/reply.h"
#include "proxy/exchange/response_filters.h"
#include "proxy/exchange/strip.h"
#include "proxy/exchange/tunnel.h"
#include "proxy/exchange/validate.h"
#include "proxy/inspect/body_preview.h"
#include "proxy/inspect/inspector.h"
#include "proxy/io/broker_rpc.h"
#include "proxy/io/quota.h"
#include "proxy/upstream/company_proxy.h"

/* After this many parts in one direction, other tasks have their turn. */
#define PARTS_PER_RUN 32
#define RETRIES_MAX 3
/* A body up to this size is kept, in case the request must be retried. */
#define REPLAY_MAX (64 * KIB)

enum exchange_phase {
    AUTHORIZING,
    INSPECTING,
    INJECTING,
    CONNECTING,
    FORWARDING,
    RECORDING_RESEND, /* then INJECTING again */
};

/* One direction. Parts come from a stream, through a stack of filters. */
struct exchange_flow {
    struct stream *from;
    struct filter bottom, *top;
    uint64_t bytes;
    bool has_ended;
};

struct exchange {
    struct task task;
    const struct exchange_context *context;
    enum exchange_phase phase;
    struct request request;
    struct failure failure;
    struct charge charge;
    struct exchange_flow up, down; /* from the client, and from the upstream */

    struct pending_rpc rpc;
    bool was_refused, was_answered; /* by the broker, which then expects no report */
    struct filter *preview;

    struct inspection inspection;
    bool has_offered_head; /* to the request's filters */
    bool strips_credentials;

    struct injector *injector;
    struct outbound outbound; /* only while CONNECTING */

    struct pool_request upstream;
    unsigned retries_left;
    struct buf replay; /* the body so far, while there are retries left */

    struct scrubbing scrubbing;
    unsigned status; /* of the final head that the client was given */
};

static void restart_timeout(struct exchange *self)
{
    task_set_deadline(&self->task,
                      current_limit(self->status ? LIMIT_STALL_TIMEOUT : LIMIT_RESPONSE_TIMEOUT));
}

/* Authorize. P5: the proxy decides nothing, so even an invalid request goes to the broker. */

static void authorize(struct exchange *self)
{
    AUTO_BUF struct buf slots = {0};
    if (!self->failure.refusal && !inject_list_slots(&self->request, &slots)) {
        failure_set(&self->failure, REFUSAL_HEAD_TOO_LARGE,
                    "there are more than %d headers and query parameters", MESSAGE_SLOTS_MAX);
        buf_clear(&slots);
    }
    struct message message = request_to_message(&self->request, &self->failure);
    message.authorize.id = rpc_begin(&self->rpc);
    message.authorize.slots = (void *)slots.data;
    message.authorize.slot_count = buf_len(&slots) / sizeof(struct auth_slot);
    rpc_send(&message);
}

/* Shows the operator the start of the body. A bad body ends the exchange without a verdict. */
static void preview_body(struct exchange *self)
{
    struct part part = filter_preview_fill(self->preview);
    if (part.kind == PART_ERROR) {
        failure_set(&self->failure, part.refusal, "%s", part.why);
        self->phase = INSPECTING;
    } else {
        stream_invite_body(self->up.from, self->request.head);
    }
}

/* P3, P6: only a lease gives a route, and the broker sends one only after it has been recorded. */
static void accept_lease(struct exchange *self, const struct message_lease *lease)
{
    struct request *request = &self->request;
    const struct route *route = &self->upstream.route;
    struct error err;

    self->phase = INSPECTING;
    request->entry->leased_to = self->up.bottom.session = self->down.bottom.session =
        lease->session;
    self->failure.request_id = span_dup(lease->request_id);
    if (self->failure.refusal)
        return;
    if (!pool_request_init(&self->upstream, &request->target, request->head, lease, &self->task,
                           &err)) {
        failure_set(&self->failure, REFUSAL_UNAVAILABLE, "internal error: %s", err.text);
        return;
    }
    self->retries_left = RETRIES_MAX;
    self->injector = injector_new(lease, request->head);
    self->strips_credentials = lease->drop_cookies;
    if (self->strips_credentials)
        strip_cookies(request->head);

    self->inspection = (struct inspection){lease->id, lease->session, &self->task,
                                           request,   &self->failure, self->context->mcp_streams};
    if (route->scheme == SCHEME_TCP)
        self->up.top = tunnel_filter(self->up.top, &route->host);
    self->up.top = inspect_request(self->up.top, &self->inspection, lease->checks);
    self->up.top = injector_add_filters(self->injector, self->up.top, request->head);

    /* P1: the scrubber is in place before any secret is sent. */
    self->scrubbing.scope = (struct scrub_scope){
        .set = self->context->scrub_set,
        .host = &route->host,
        .via = route_is_forwarded(route) ? &route->dial_host : NULL,
    };
    self->down.top =
        response_filters_add(self->down.top, &self->inspection, lease, &self->scrubbing);
}

static void accept_refusal(struct exchange *self, const struct message_refuse *refuse)
{
    /* If the broker only repeats a failure of validation, the proxy has the better hint. */
    AUTO_FREE char *hint = TAKE(self->failure.hint);
    bool is_repeated = refuse->refusal == self->failure.refusal;
    failure_adopt(&self->failure, refuse);
    if (hint && is_repeated) {
        mem_free(self->failure.hint);
        self->failure.hint = TAKE(hint);
    }
    self->phase = MAX(self->phase, INSPECTING);
}

static void on_answer(struct pending_rpc *rpc, const struct message *answer)
{
    struct exchange *self = CONTAINER_OF(rpc, struct exchange, rpc);

    if (answer->type == MESSAGE_LEASE && self->phase == AUTHORIZING) {
        accept_lease(self, &answer->lease);
    } else if (answer->type == MESSAGE_PEEK && self->phase == AUTHORIZING && !self->preview) {
        self->up.top = self->preview =
            filter_preview(self->up.top, rpc->id, request_shown_query(&self->request),
                           self->request.head->upgrade.len > 0);
    } else if (answer->type == MESSAGE_REPLY && self->phase == AUTHORIZING) {
        if (!self->up.from->is_broken)
            reply_json(self->up.from, answer->reply.status, answer->reply.body,
                       answer->reply.allow);
        self->status = answer->reply.status;
        self->was_answered = true;
    } else if (answer->type == MESSAGE_RECORDED && self->phase == RECORDING_RESEND) {
        self->phase = INJECTING;
    } else if (answer->type == MESSAGE_REFUSE || answer->type == MESSAGE_ABORT) {
        accept_refusal(self, &answer->refuse);
        self->was_refused = answer->type == MESSAGE_REFUSE;
    }
    task_clear_deadline(&self->task);
    task_wake(&self->task);
}

/* Inspect. A filter that must see the body first holds the PART_HEAD back. */

static struct part read_client(struct filter *bottom)
{
    struct exchange *self = CONTAINER_OF(bottom, struct exchange, up.bottom);
    if (self->has_offered_head)
        return stream_read(self->up.from);
    self->has_offered_head = true;
    return (struct part){.kind = PART_HEAD};
}

static void inspect(struct exchange *self)
{
    struct part part = {.kind = PART_DATA};
    for (int parts = 0; part.kind == PART_DATA && parts < PARTS_PER_RUN; parts++)
        part = filter_read(self->up.top);

    if (part.kind == PART_HEAD) {
        self->phase = INJECTING; /* P3: nothing is dialled until every filter has passed the head */
    } else if (part.kind == PART_ERROR) {
        failure_set(&self->failure, part.refusal, "%s", part.why);
    } else {
        stream_invite_body(self->up.from, self->request.head);
        restart_timeout(self);
        task_wake(part.kind == PART_DATA ? &self->task : NULL);
    }
}

/* Inject. P1, P2: filters, previews and refusals see only request.head, and never this copy. */

static void inject_secrets(struct exchange *self)
{
    const struct route *route = &self->upstream.route;
    struct error err;

    self->outbound.request = head_clone(self->request.head);
    self->outbound.request->uses_absolute_url = route_is_forwarded(route);
    self->outbound.connect = company_proxy_new_connect(route);
    if (!inject(self->injector, &self->outbound, &err))
        failure_set(&self->failure, REFUSAL_UNAVAILABLE, "internal error: %s", err.text);
    self->phase = CONNECTING;
    task_clear_deadline(&self->task);
}

static void wipe_outbound(struct exchange *self)
{
    head_free_at(&self->outbound.request);
    head_free_at(&self->outbound.connect);
}

/* Forward. */

static void connect_upstream(struct exchange *self)
{
    struct stream *upstream =
        pool_acquire(self->context->pool, &self->upstream, self->outbound.connect,
                     !request_is_idempotent(&self->request), &self->failure);
    if (!upstream) {
        if (!self->task.deadline)
            task_set_deadline(&self->task, current_limit(LIMIT_CONNECT_TIMEOUT));
        return;
    }
    self->phase = FORWARDING;
    self->down.from = upstream;
    /* P2: the secrets leave here, on a connection for the lease's route and no other. */
    stream_write(upstream, (struct part){.kind = PART_HEAD, .head = self->outbound.request});
    wipe_outbound(self);
    stream_write(upstream, (struct part){.kind = PART_DATA, .data = buf_span(&self->replay)});
    if (self->up.has_ended)
        stream_write(upstream, (struct part){.kind = PART_END});
    restart_timeout(self);
}

static void forbid_retry(struct exchange *self)
{
    self->retries_left = 0;
    buf_free(&self->replay);
}

/* This and pass_response_part see a part on its way, and return whether it goes on. */
static bool pass_request_part(struct exchange *self, struct part *part)
{
    if (part->kind == PART_ERROR)
        return REFUSE(&self->failure, part->refusal, "%s", part->why);
    /* The broker has not seen the trailers, and someone else's key could be among them. */
    if (self->strips_credentials)
        head_free_at(&part->head);
    if (part->head || buf_len(&self->replay) + part->data.len > REPLAY_MAX)
        forbid_retry(self);
    if (self->retries_left)
        buf_add(&self->replay, part->data);
    return true;
}

static void drop_upstream(struct exchange *self, enum exchange_phase next)
{
    stream_close(TAKE(self->down.from));
    self->phase = next;
    task_clear_deadline(&self->task);
    task_wake(&self->task);
}

/* A pooled connection can close just as it is reused, which is no fault of the request. */
static bool retry(struct exchange *self)
{
    bool may_have_run = self->down.from->retry == STREAM_STALE;
    REQUIRE(self->retries_left);
    REQUIRE(self->down.from->retry == STREAM_UNPROCESSED ||
            (may_have_run && request_is_idempotent(&self->request)));

    /* A request that may have run is sent once more at most. */
    self->upstream.wants_fresh = may_have_run;
    self->retries_left = may_have_run ? 0 : self->retries_left - 1;
    drop_upstream(self, INJECTING);
    return true;
}

/* Scrub. P1: the client gets the response only from down.top, above the filters of the lease. */

static struct part read_upstream(struct filter *bottom)
{
    struct exchange *self = CONTAINER_OF(bottom, struct exchange, down.bottom);
    struct part part = stream_read(self->down.from);
    /* The broker hears of a rejected secret even if a filter then withholds the response. */
    if (part.head && !head_is_interim(part.head) &&
        (part.head->status == 401 || head_is_grpc_unauthenticated(part.head)))
        rpc_send(&(struct message){MESSAGE_REJECTED, .rejected = {self->rpc.id}});
    return company_proxy_check(&self->upstream.route, part);
}

static bool pass_response_part(struct exchange *self, struct part *part)
{
    if (part->kind == PART_ERROR && part->wants_resend) {
        /* P6: the upstream has answered once, so the next request needs a record of its own. */
        drop_upstream(self, RECORDING_RESEND);
        rpc_send(&(struct message){MESSAGE_RESEND, .resend = {self->rpc.id}});
    } else if (part->kind == PART_ERROR && !retry(self)) {
        failure_set(&self->failure, part->refusal, "no good response came from %s: %s",
                    self->request.target.host.name, part->why);
    } else if (part->kind != PART_ERROR && part->head) {
        forbid_retry(self);
        strip_response_headers(part->head, self->strips_credentials);
        if (part->kind == PART_HEAD && !head_is_interim(part->head))
            self->status = part->head->status;
    }
    return part->kind != PART_ERROR;
}

/* Reads a part only when `to` has room for it, so memory stays flat however slow a peer is. */
static void relay(struct exchange *self, struct exchange_flow *flow, struct stream *to,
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
        restart_timeout(self);
    }
}

/* Report. */

static void report(const struct exchange *self)
{
    rpc_send_batched(&(struct message){
        .type = MESSAGE_REPORT,
        .report = {self->rpc.id, (uint16_t)self->status, self->up.bytes, self->down.bytes,
                   self->scrubbing.redactions, (uint8_t)self->failure.refusal, task_now()},
    });
}

static void finish(struct exchange *self)
{
    /* P7: once the client has a head, it learns of a failure by a close with no PART_END. */
    bool has_client = self->failure.refusal != REFUSAL_CLIENT_CLOSED && !self->up.from->is_broken;
    if (self->failure.refusal && has_client && !self->status)
        self->status = reply_refusal(self->up.from, self->request.head, &self->failure);
    if (!self->was_refused && !self->was_answered)
        report(self);

    stream_close(self->up.from);
    stream_close(self->down.from);
    pool_cancel(&self->upstream);
    wipe_outbound(self);
    rpc_end(&self->rpc);
    task_end(&self->task);
    filter_free(self->up.top);
    filter_free(self->down.top);
    injector_free(self->injector);
    head_free(self->request.head);
    buf_free(&self->replay);
    memory_release(&self->charge);
    failure_free(&self->failure);
    mem_free(self);
}

/* The checks that come before any step, and the steps in order. */

static bool is_abandoned(const struct exchange *self)
{
    /* Nobody should approve a request that its client has given up, and may well send again. */
    bool awaits_operator =
        (self->phase == AUTHORIZING && self->preview) || self->inspection.is_held;
    return self->up.from->is_broken || (awaits_operator && self->up.from->has_hung_up);
}

static void check_timeout(struct exchange *self)
{
    if (!task_is_late(&self->task))
        return;
    if (self->inspection.is_held) {
        restart_timeout(self); /* the broker limits the wait for the operator */
        return;
    }
    enum limit limit = self->phase == CONNECTING ? LIMIT_CONNECT_TIMEOUT
                       : self->status            ? LIMIT_STALL_TIMEOUT
                                                 : LIMIT_RESPONSE_TIMEOUT;
    failure_set(&self->failure, REFUSAL_UPSTREAM_TIMEOUT, "%s did not answer in time",
                self->request.target.host.name);
    failure_hint(&self->failure, "the wait is limits.%s in the policy", limit_info(limit)->key);
}

/* Every buffer that fills for an exchange also wakes it, so failing here stops all growth. */
static void check_memory(struct exchange *self)
{
    uint64_t session = self->up.bottom.session;
    memory_charge(&self->charge, session,
                  head_memory(self->request.head) + head_memory(self->outbound.request) +
                      self->replay.dirty);
    if (!session || self->failure.refusal || !memory_is_over(session))
        return;
    failure_set(&self->failure, REFUSAL_RATE_LIMITED, MEMORY_REFUSAL);
    failure_hint(&self->failure, MEMORY_HINT);
}

static bool is_in(const struct exchange *self, enum exchange_phase phase)
{
    return self->phase == phase && !self->failure.refusal;
}

static bool is_finished(const struct exchange *self)
{
    const struct stream *upstream = self->down.from;
    /* A request that failed validation waits for the broker, whose refusal has its request id. */
    if (self->was_answered || (self->failure.refusal && self->phase != AUTHORIZING))
        return true;
    return self->down.has_ended &&
           (!upstream->allows_half_close || self->up.has_ended || upstream->is_broken);
}

static void run(struct task *task)
{
    struct exchange *self = CONTAINER_OF(task, struct exchange, task);

    if (is_abandoned(self)) {
        failure_set(&self->failure,
                    self->up.from->is_malformed ? REFUSAL_BAD_REQUEST : REFUSAL_CLIENT_CLOSED,
                    "the client has gone");
        finish(self);
        return;
    }
    check_timeout(self);
    check_memory(self);

    if (is_in(self, AUTHORIZING) && self->preview)
        preview_body(self);
    if (is_in(self, INSPECTING))
        inspect(self);
    if (is_in(self, INJECTING))
        inject_secrets(self);
    if (is_in(self, CONNECTING))
        connect_upstream(self);
    if (is_in(self, FORWARDING))
        relay(self, &self->up, self->down.from, pass_request_part);
    if (is_in(self, FORWARDING))
        relay(self, &self->down, self->up.from, pass_response_part);
    if (is_finished(self))
        finish(self);
}

void exchange_start(const struct exchange_context *context, struct stream *client,
                    const struct request *request, struct failure *failure)
{
    struct exchange *self = NEW(struct exchange);
    task_init(&self->task, run);
    self->context = context;
    self->request = *request;
    self->failure = *failure;
    *failure = (struct failure){0};
    self->rpc.on_answer = on_answer;
    self->up = (struct exchange_flow){client, {.read = read_client}, &self->up.bottom};
    self->down = (struct exchange_flow){NULL, {.read = read_upstream}, &self->down.bottom};
    client->user = &self->task;
    authorize(self);
}
