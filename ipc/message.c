#include "ipc/message.h"

/*
 * One function for each layout walks its fields, either writing or reading them, so the two
 * directions cannot drift apart. Both ends are on one machine, so numbers are in its byte order.
 */
struct walk {
    struct buf *out; /* NULL when reading */
    struct span in;
    struct buf *scratch;
    bool failed;
};

/* Room for the longest lists of any one message. */
#define SCRATCH_SIZE \
    (MESSAGE_SLOTS_MAX * sizeof(struct auth_slot) + MESSAGE_ITEMS_MAX * sizeof(struct inspect_item))

static inline void walk_bytes(struct walk *walk, void *value, size_t size)
{
    if (walk->out)
        buf_add(walk->out, span_make(value, size));
    else if (walk->in.len >= size)
        memcpy(value, span_take(&walk->in, size).ptr, size);
    else
        walk->failed = true;
}

#define WALK_NUMBER(walk, field) walk_bytes(walk, &(field), sizeof(field))

static void walk_choice(struct walk *walk, uint8_t *choice, unsigned last)
{
    WALK_NUMBER(walk, *choice);
    walk->failed |= *choice > last;
}

static void walk_flag(struct walk *walk, bool *flag)
{
    uint8_t choice = *flag;
    walk_choice(walk, &choice, 1);
    if (!walk->out)
        *flag = choice == 1;
}

static void walk_span(struct walk *walk, struct span *span)
{
    uint32_t len = (uint32_t)span->len;
    WALK_NUMBER(walk, len);
    if (walk->out) {
        buf_add(walk->out, *span);
        return;
    }
    *span = span_take(&walk->in, len);
    walk->failed |= span->len != len;
}

/* Walks a list's length. When reading, it also finds zeroed room for the items. */
static void walk_list(struct walk *walk, void *address_of_items, size_t *count, size_t max,
                      size_t item_size)
{
    uint32_t length = (uint32_t)*count;
    WALK_NUMBER(walk, length);
    if (walk->out)
        return;
    walk->failed |= length > max;
    *count = walk->failed ? 0 : length;
    *(void **)address_of_items =
        memset(buf_reserve(walk->scratch, *count * item_size), 0, *count * item_size);
    buf_commit(walk->scratch, *count * item_size);
}

#define WALK_LIST(walk, items, count, max, walk_each)                \
    do {                                                             \
        walk_list(walk, &(items), &(count), (max), sizeof *(items)); \
        for (size_t i = 0; i < (count); i++)                         \
            walk_each(walk, &(items)[i]);                            \
    } while (0)

static void walk_caller(struct walk *walk, struct caller *caller)
{
    WALK_NUMBER(walk, caller->session);
    walk_span(walk, &caller->password);
    walk_span(walk, &caller->peer);
}

static void walk_slot(struct walk *walk, struct auth_slot *slot)
{
    walk_choice(walk, &slot->kind, PLACE_QUERY);
    walk_choice(walk, &slot->shape, SLOT_MIXED);
    walk_span(walk, &slot->name);
    if (slot->shape == SLOT_OTHER)
        return;
    walk_span(walk, &slot->token);
    walk_span(walk, &slot->companion);
}

/* P1: this is the only way for a secret to leave the broker, and only the proxy is sent one. */
static void walk_secret(struct walk *walk, struct secret **secret)
{
    struct span bytes = walk->out && *secret ? secret_reveal(*secret) : SPAN("");
    walk_span(walk, &bytes);
    if (!walk->out && bytes.len)
        *secret = secret_new_unlocked(bytes);
}

static void walk_auth(struct walk *walk, struct auth *auth)
{
    walk_choice(walk, &auth->type, AUTH_PROXY);
    if (auth->type == AUTH_NONE)
        return;
    walk_secret(walk, &auth->secret);
    walk->failed |= !auth->secret;
    walk_choice(walk, &auth->place, PLACE_QUERY);
    walk_span(walk, &auth->name);
    walk_span(walk, &auth->token);
    if (auth->type == AUTH_SIGV4) {
        walk_secret(walk, &auth->key_id);
        walk_secret(walk, &auth->session_token);
        walk->failed |= !auth->key_id;
    }
    WALK_NUMBER(walk, auth->scrub_id);
    walk_span(walk, &auth->url_token);
}

static void walk_item(struct walk *walk, struct inspect_item *item)
{
    WALK_NUMBER(walk, item->kind);
    walk_span(walk, &item->name);
    walk_span(walk, &item->detail);
}

static void walk_result(struct walk *walk, struct inspect_result *result)
{
    walk_choice(walk, &result->refusal, REFUSAL_COUNT - 1);
    walk_span(walk, &result->reason);
}

static void walk_nothing(struct walk *walk, struct message *m)
{
    (void)walk, (void)m;
}

static void walk_control(struct walk *walk, struct message *m)
{
    walk_span(walk, &m->control.json);
}

static void walk_hello(struct walk *walk, struct message *m)
{
    walk_span(walk, &m->hello.leaf_key);
    walk_span(walk, &m->hello.controls);
}

static void walk_open(struct walk *walk, struct message *m)
{
    WALK_NUMBER(walk, m->open.id);
    walk_caller(walk, &m->open.caller);
    walk_span(walk, &m->open.host);
    WALK_NUMBER(walk, m->open.port);
    walk_flag(walk, &m->open.wants_leaf);
    walk_flag(walk, &m->open.is_loopback);
    walk_flag(walk, &m->open.was_reset);
}

static void walk_authorize(struct walk *walk, struct message *m)
{
    struct message_authorize *ask = &m->authorize;
    WALK_NUMBER(walk, ask->id);
    walk_caller(walk, &ask->caller);
    walk_span(walk, &ask->method);
    WALK_NUMBER(walk, ask->scheme);
    walk_span(walk, &ask->host);
    WALK_NUMBER(walk, ask->port);
    walk_span(walk, &ask->path);
    WALK_LIST(walk, ask->overrides, ask->override_count, MESSAGE_OVERRIDES_MAX, walk_span);
    WALK_LIST(walk, ask->slots, ask->slot_count, MESSAGE_SLOTS_MAX, walk_slot);
    walk_choice(walk, &ask->problem, REFUSAL_COUNT - 1);
    walk_span(walk, &ask->problem_text);
}

static void walk_preview(struct walk *walk, struct message *m)
{
    WALK_NUMBER(walk, m->preview.id);
    walk_span(walk, &m->preview.body);
    walk_flag(walk, &m->preview.is_final);
    walk_flag(walk, &m->preview.is_whole);
    walk->failed |= m->preview.body.len > MESSAGE_PREVIEW_MAX;
    walk_span(walk, &m->preview.query);
    walk_flag(walk, &m->preview.is_upgrade);
}

static void walk_inspect(struct walk *walk, struct message *m)
{
    struct message_inspect *ask = &m->inspect;
    WALK_NUMBER(walk, ask->id);
    WALK_NUMBER(walk, ask->exchange);
    walk_choice(walk, &ask->inspector, INSPECTOR_COUNT - 1);
    WALK_LIST(walk, ask->items, ask->item_count, MESSAGE_ITEMS_MAX, walk_item);
    walk_span(walk, &ask->query);
}

static void walk_inspected(struct walk *walk, struct message *m)
{
    struct message_inspected *inspected = &m->inspected;
    WALK_NUMBER(walk, inspected->id);
    WALK_LIST(walk, inspected->results, inspected->result_count, MESSAGE_ITEMS_MAX, walk_result);
    walk_flag(walk, &inspected->is_held);
}

/* For each message that has only an id. */
static void walk_id(struct walk *walk, struct message *m)
{
    WALK_NUMBER(walk, m->resend.id);
}

static void walk_report(struct walk *walk, struct message *m)
{
    WALK_NUMBER(walk, m->report.id);
    WALK_NUMBER(walk, m->report.status);
    WALK_NUMBER(walk, m->report.bytes_sent);
    WALK_NUMBER(walk, m->report.bytes_received);
    WALK_NUMBER(walk, m->report.redactions);
    WALK_NUMBER(walk, m->report.ended);
    walk_choice(walk, &m->report.error, REFUSAL_COUNT - 1);
}

static void walk_call(struct walk *walk, struct message *m)
{
    WALK_NUMBER(walk, m->call.id);
    walk_caller(walk, &m->call.caller);
    walk_span(walk, &m->call.method);
    walk_span(walk, &m->call.path);
    walk_span(walk, &m->call.body);
}

static void walk_configure(struct walk *walk, struct message *m)
{
    walk_span(walk, &m->configure.resolver);
    walk_span(walk, &m->configure.trust);
    walk_span(walk, &m->configure.roots);
    WALK_NUMBER(walk, m->configure.limits);
}

static void walk_dns(struct walk *walk, struct message *m)
{
    walk_span(walk, &m->dns.servers);
    walk_span(walk, &m->dns.order);
    walk_flag(walk, &m->dns.rotates);
}

static void walk_listen(struct walk *walk, struct message *m)
{
    WALK_NUMBER(walk, m->listen.session);
    walk_choice(walk, &m->listen.kind, LISTENER_PROBES);
    walk_span(walk, &m->listen.host);
}

static void walk_end(struct walk *walk, struct message *m)
{
    WALK_NUMBER(walk, m->end.session);
}

static void walk_scrub(struct walk *walk, struct message *m)
{
    WALK_NUMBER(walk, m->scrub.id);
    walk_secret(walk, &m->scrub.value);
    walk_span(walk, &m->scrub.hosts);
}

static void walk_opened(struct walk *walk, struct message *m)
{
    WALK_NUMBER(walk, m->opened.id);
    WALK_NUMBER(walk, m->opened.session);
    walk_flag(walk, &m->opened.opaque);
    walk_span(walk, &m->opened.leaf);
    walk_span(walk, &m->opened.loopback_name);
}

static void walk_lease(struct walk *walk, struct message *m)
{
    struct message_lease *lease = &m->lease;
    WALK_NUMBER(walk, lease->id);
    WALK_NUMBER(walk, lease->session);
    walk_span(walk, &lease->request_id);
    walk_span(walk, &lease->route.dial_host);
    WALK_NUMBER(walk, lease->route.dial_port);
    WALK_NUMBER(walk, lease->route.via_port);
    walk_flag(walk, &lease->route.any_address);
    walk_auth(walk, &lease->route.via_auth);
    WALK_LIST(walk, lease->auths, lease->auth_count, MESSAGE_AUTHS_MAX, walk_auth);
    walk_flag(walk, &lease->scrub);
    walk_flag(walk, &lease->drop_cookies);
    for (size_t i = 0; i < INSPECTOR_COUNT; i++) {
        walk_flag(walk, &lease->checks[i].is_on);
        walk_span(walk, &lease->checks[i].terms);
    }
}

static void walk_refuse(struct walk *walk, struct message *m)
{
    WALK_NUMBER(walk, m->refuse.id);
    walk_choice(walk, &m->refuse.refusal, REFUSAL_COUNT - 1);
    walk_span(walk, &m->refuse.message);
    walk_span(walk, &m->refuse.hint);
    walk_span(walk, &m->refuse.request_id);
}

static void walk_reply(struct walk *walk, struct message *m)
{
    WALK_NUMBER(walk, m->reply.id);
    WALK_NUMBER(walk, m->reply.status);
    walk_span(walk, &m->reply.body);
    walk_span(walk, &m->reply.allow);
}

static void walk_heartbeat(struct walk *walk, struct message *m)
{
    walk_span(walk, &m->heartbeat.unhealthy);
    walk_span(walk, &m->heartbeat.unready);
    walk_span(walk, &m->heartbeat.metrics);
    walk_span(walk, &m->heartbeat.warning);
}

/* P5: the proxy can only ask and report. No message of its own changes a rule or reads a secret. */
static const struct {
    enum process from, to;
    void (*walk)(struct walk *, struct message *);
    bool carries_fd;
} allowed[MESSAGE_TYPE_COUNT] = {
    [MESSAGE_START] = {PROCESS_SUPERVISOR, PROCESS_BROKER, walk_control},
    [MESSAGE_ATTACH] = {PROCESS_SUPERVISOR, PROCESS_BROKER, walk_nothing, .carries_fd = true},
    [MESSAGE_ADOPT] = {PROCESS_SUPERVISOR, PROCESS_BROKER, walk_listen, .carries_fd = true},
    [MESSAGE_DECLARE] = {PROCESS_SUPERVISOR, PROCESS_BROKER, walk_control},
    [MESSAGE_FROZEN] = {PROCESS_SUPERVISOR, PROCESS_BROKER, walk_control},
    [MESSAGE_CAPTURED] = {PROCESS_SUPERVISOR, PROCESS_BROKER, walk_control},
    [MESSAGE_READY] = {PROCESS_BROKER, PROCESS_SUPERVISOR, walk_control},
    [MESSAGE_STATUS] = {PROCESS_BROKER, PROCESS_SUPERVISOR, walk_control},

    [MESSAGE_HELLO] = {PROCESS_PROXY, PROCESS_BROKER, walk_hello},
    [MESSAGE_OPEN] = {PROCESS_PROXY, PROCESS_BROKER, walk_open},
    [MESSAGE_AUTHORIZE] = {PROCESS_PROXY, PROCESS_BROKER, walk_authorize},
    [MESSAGE_PREVIEW] = {PROCESS_PROXY, PROCESS_BROKER, walk_preview},
    [MESSAGE_INSPECT] = {PROCESS_PROXY, PROCESS_BROKER, walk_inspect},
    [MESSAGE_REJECTED] = {PROCESS_PROXY, PROCESS_BROKER, walk_id},
    [MESSAGE_RESEND] = {PROCESS_PROXY, PROCESS_BROKER, walk_id},
    [MESSAGE_REPORT] = {PROCESS_PROXY, PROCESS_BROKER, walk_report},
    [MESSAGE_CALL] = {PROCESS_PROXY, PROCESS_BROKER, walk_call},
    [MESSAGE_HEARTBEAT_ACK] = {PROCESS_PROXY, PROCESS_BROKER, walk_nothing},
    [MESSAGE_DRAINED] = {PROCESS_PROXY, PROCESS_BROKER, walk_nothing},

    [MESSAGE_CONFIGURE] = {PROCESS_BROKER, PROCESS_PROXY, walk_configure},
    [MESSAGE_DNS] = {PROCESS_BROKER, PROCESS_PROXY, walk_dns, .carries_fd = true},
    [MESSAGE_LISTEN] = {PROCESS_BROKER, PROCESS_PROXY, walk_listen, .carries_fd = true},
    [MESSAGE_END] = {PROCESS_BROKER, PROCESS_PROXY, walk_end},
    [MESSAGE_SCRUB_ADD] = {PROCESS_BROKER, PROCESS_PROXY, walk_scrub},
    [MESSAGE_SCRUB_REMOVE] = {PROCESS_BROKER, PROCESS_PROXY, walk_scrub},
    [MESSAGE_OPENED] = {PROCESS_BROKER, PROCESS_PROXY, walk_opened},
    [MESSAGE_PEEK] = {PROCESS_BROKER, PROCESS_PROXY, walk_preview},
    [MESSAGE_LEASE] = {PROCESS_BROKER, PROCESS_PROXY, walk_lease},
    [MESSAGE_INSPECTED] = {PROCESS_BROKER, PROCESS_PROXY, walk_inspected},
    [MESSAGE_RECORDED] = {PROCESS_BROKER, PROCESS_PROXY, walk_id},
    [MESSAGE_REFUSE] = {PROCESS_BROKER, PROCESS_PROXY, walk_refuse},
    [MESSAGE_ABORT] = {PROCESS_BROKER, PROCESS_PROXY, walk_refuse},
    [MESSAGE_REPLY] = {PROCESS_BROKER, PROCESS_PROXY, walk_reply},
    [MESSAGE_HEARTBEAT] = {PROCESS_BROKER, PROCESS_PROXY, walk_heartbeat},
    [MESSAGE_DRAIN] = {PROCESS_BROKER, PROCESS_PROXY, walk_nothing},
};

bool message_carries_fd(enum message_type type)
{
    return allowed[type].carries_fd;
}

void message_encode(struct buf *out, const struct message *message)
{
    struct walk walk = {.out = out};
    buf_add_byte(out, (char)message->type);
    /* A walk that writes changes no field. */
    allowed[message->type].walk(&walk, (struct message *)message);
}

bool message_decode(struct message *message, struct span bytes, enum process from, enum process to,
                    struct buf *scratch, struct error *err)
{
    struct walk walk = {.in = bytes, .scratch = scratch};
    uint8_t type = 0;

    walk_choice(&walk, &type, MESSAGE_TYPE_COUNT - 1);
    if (walk.failed || allowed[type].from != from || allowed[type].to != to)
        return FAIL(err, "a message of type %u is not allowed in this direction", type);

    /* All the room is made first, so that one list cannot move another. */
    buf_consume(scratch, buf_len(scratch));
    buf_reserve(scratch, SCRATCH_SIZE);
    memset(message, 0, sizeof *message);
    message->type = type;
    message->fd = -1;
    allowed[type].walk(&walk, message);
    if (!walk.failed && !walk.in.len)
        return true;
    message_release(message);
    return FAIL(err, "a message of type %u is malformed", type);
}

void message_release(struct message *message)
{
    if (message->type == MESSAGE_SCRUB_ADD || message->type == MESSAGE_SCRUB_REMOVE)
        secret_unref(TAKE(message->scrub.value));
    if (message->type != MESSAGE_LEASE)
        return;
    auth_clear(&message->lease.route.via_auth);
    for (size_t i = 0; i < message->lease.auth_count; i++)
        auth_clear(&message->lease.auths[i]);
}
