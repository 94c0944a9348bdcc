#include "proxy/upstream/pool.h"

#include "common/table.h"
#include "proxy/io/current_limits.h"
#include "proxy/io/descriptors.h"
#include "proxy/io/memory_quota.h"
#include "proxy/upstream/dial.h"

/* Servers close idle connections after a minute or so; it is better to be first. */
#define IDLE_MS 30000
#define IDLE_PER_ROUTE_MAX 256
#define HTTP1_ROUTES_MAX 4096
#define KEY_SIZE sizeof(struct route)

struct upstream {
    struct task task;
    struct transport *transport;
    struct codec *codec;
    struct group *group;
    struct charge socket, memory;
    bool is_retired, is_offered;
    bool is_remembered; /* as one whose server requires HTTP/1.1 */
    LIST_ENTRY(upstream) in_all, in_offered;
};

/* The connections of one route. It lives while it has any, or a ticket that dials or waits. */
struct group {
    uint64_t session;
    struct buf key;
    LIST_HEAD(, upstream) all;
    LIST_HEAD(, upstream) offered; /* those that can take a request, last used first */
    size_t offered_count;

    /* Unless the upstream is known to speak only HTTP/1.1, one dial may serve all who wait. */
    LIST_HEAD(, ticket) waiting; /* those that have no dial of their own */
    size_t dial_count;
    bool is_single_use;
};

/* A route whose server has said HTTP_1_1_REQUIRED. It outlives the route's connections. */
struct http1_route {
    uint64_t session;
    struct buf key;
    TAILQ_ENTRY(http1_route) by_age;
};

static struct table groups, http1_routes;
static TAILQ_HEAD(, http1_route) http1_routes_by_age = TAILQ_HEAD_INITIALIZER(http1_routes_by_age);
static struct shares sockets;
static size_t all_dials; /* they may have yet to open their sockets */
static uint64_t generation;

static struct span make_key(char room[KEY_SIZE], const struct route *route)
{
    uint8_t kind[] = {(uint8_t)route->scheme, (uint8_t)route->protocol, route->any_address,
                      route->is_tunnelled};
    char *end = mempcpy(room, &route->session, sizeof route->session);
    end = mempcpy(end, &route->dial_port, sizeof route->dial_port);
    end = mempcpy(end, &route->via_port, sizeof route->via_port);
    end = mempcpy(end, kind, sizeof kind);
    end = stpcpy(end, route->host.name) + 1;
    end = stpcpy(end, route->dial_host.name);
    return span_make(room, (size_t)(end - room));
}

static struct group *find_group(const struct route *route)
{
    char room[KEY_SIZE];
    struct span key = make_key(room, route);
    struct group *group = table_get(&groups, key);
    if (!group) {
        group = NEW(struct group);
        group->session = route->session;
        group->is_single_use = route->protocol == PROTOCOL_HTTP1 || route->protocol == PROTOCOL_RAW;
        buf_add(&group->key, key);
        table_put(&groups, key, group);
    }
    return group;
}

static void free_if_empty(struct group *group)
{
    if (!LIST_EMPTY(&group->all) || !LIST_EMPTY(&group->waiting) || group->dial_count)
        return;
    table_remove(&groups, buf_span(&group->key));
    buf_free(&group->key);
    mem_free(group);
}

static void forget_http1_route(struct http1_route *route)
{
    table_remove(&http1_routes, buf_span(&route->key));
    TAILQ_REMOVE(&http1_routes_by_age, route, by_age);
    buf_free(&route->key);
    mem_free(route);
}

static void remember_http1_route(const struct group *group)
{
    if (table_get(&http1_routes, buf_span(&group->key)))
        return;
    if (http1_routes.count == HTTP1_ROUTES_MAX)
        forget_http1_route(TAILQ_FIRST(&http1_routes_by_age));
    struct http1_route *route = NEW(struct http1_route);
    route->session = group->session;
    buf_add(&route->key, buf_span(&group->key));
    table_put(&http1_routes, buf_span(&route->key), route);
    TAILQ_INSERT_TAIL(&http1_routes_by_age, route, by_age);
}

static void set_offered(struct upstream *upstream, bool is_offered)
{
    struct group *group = upstream->group;
    if (upstream->is_offered == is_offered)
        return;
    upstream->is_offered = is_offered;
    if (is_offered) {
        LIST_INSERT_HEAD(&group->offered, upstream, in_offered);
        group->offered_count++;
    } else {
        LIST_REMOVE(upstream, in_offered);
        group->offered_count--;
    }
}

static void close_upstream(struct upstream *upstream)
{
    struct group *group = upstream->group;

    set_offered(upstream, false);
    LIST_REMOVE(upstream, in_all);
    shares_set(&sockets, &upstream->socket, group->session, 0);
    memory_release(&upstream->memory);
    free_if_empty(group);
    upstream->codec->ops->free(upstream->codec);
    transport_free(upstream->transport);
    task_end(&upstream->task);
    mem_free(upstream);
}

/* The end of a tunnel's data may still be on its way. */
static void say_goodbye(struct upstream *upstream)
{
    struct codec *codec = upstream->codec;
    struct task *task = &upstream->task;

    set_offered(upstream, false);
    codec->ops->stop(codec);
    if (codec->state == CODEC_CUT || transport_shut(upstream->transport) || task_is_late(task))
        close_upstream(upstream);
}

static void run(struct task *task)
{
    struct upstream *upstream = CONTAINER_OF(task, struct upstream, task);
    struct codec *codec = upstream->codec;

    codec->ops->pump(codec);
    if (codec->requires_http1 && !upstream->is_remembered) {
        remember_http1_route(upstream->group);
        upstream->is_remembered = upstream->is_retired = true;
    }
    bool is_usable = codec->state == CODEC_OPEN && !upstream->is_retired;
    set_offered(upstream, is_usable && codec->can_open);
    if (codec->stream_count) {
        memory_charge(&upstream->memory, upstream->group->session,
                      transport_held(upstream->transport) + codec->held);
        return;
    }
    memory_release(&upstream->memory);
    if (!task->deadline)
        task_set_deadline(task, IDLE_MS);
    if (!is_usable || task_is_late(task) || upstream->group->offered_count > IDLE_PER_ROUTE_MAX)
        say_goodbye(upstream);
}

static struct upstream *add_upstream(const struct ticket *ticket, struct transport *transport)
{
    enum protocol protocol = transport->tls ? codec_agreed(transport->tls) : ticket->route.protocol;
    struct upstream *upstream = NEW(struct upstream);

    task_init(&upstream->task, run);
    transport->task = &upstream->task;
    upstream->transport = transport;
    upstream->codec = codec_new(protocol, transport, CODEC_ASKS);
    upstream->codec->session = ticket->route.session;
    upstream->is_retired = ticket->generation != generation || ticket->is_crowded;
    shares_set(&sockets, &upstream->socket, ticket->route.session, 1);
    upstream->group = ticket->group;
    upstream->group->is_single_use = protocol != PROTOCOL_HTTP2;
    LIST_INSERT_HEAD(&upstream->group->all, upstream, in_all);
    task_wake(&upstream->task);
    return upstream;
}

static struct stream *open_stream(struct upstream *upstream, struct ticket *ticket,
                                  bool must_be_sure)
{
    struct codec *codec = upstream->codec;
    struct stream *stream = codec->ops->open(codec, must_be_sure);
    set_offered(upstream, stream && codec->can_open && !upstream->is_retired);
    if (stream) {
        task_clear_deadline(&upstream->task);
        stream->user = ticket->task;
        ticket->tries_http2 = false;
    }
    return stream;
}

/* Without TLS there is no ALPN, and gRPC is the one thing that expects HTTP/2 there. */
static enum protocol choose_protocol(const struct target *target, const struct head *head)
{
    if (target->scheme == SCHEME_TCP)
        return PROTOCOL_RAW;
    if (head->upgrade.len)
        return PROTOCOL_HTTP1;
    if (target->scheme == SCHEME_HTTPS)
        return PROTOCOL_ANY;
    return head_is_grpc(head) ? PROTOCOL_HTTP2 : PROTOCOL_HTTP1;
}

/* A company's proxy takes plain HTTP/1.1 as it is, and everything else in a tunnel. */
static void go_via(struct ticket *ticket, struct head *head, struct span authorization)
{
    struct route *route = &ticket->route;
    head->is_for_proxy =
        route->scheme == SCHEME_HTTP && route->protocol == PROTOCOL_HTTP1 && !head->upgrade.len;
    route->is_tunnelled = !head->is_for_proxy;
    if (route->is_tunnelled)
        buf_add(&ticket->authorization, authorization);
    else if (authorization.len)
        head_add(head, SPAN("Proxy-Authorization"), head_copy_bytes(head, authorization));
}

bool ticket_init(struct ticket *ticket, const struct target *target, struct head *head,
                 const struct message_lease *lease, struct task *task)
{
    struct route *route = &ticket->route;
    struct error err;

    ticket->task = task;
    route->session = lease->session;
    route->scheme = target->scheme;
    route->protocol = choose_protocol(target, head);
    ticket->tries_http2 = head_is_grpc(head);
    route->host = target->host;
    route->dial_port = lease->route.dial_port ? lease->route.dial_port : target->port;
    route->any_address = lease->route.any_address;
    route->via_port = lease->route.via_port;
    if (route->via_port)
        go_via(ticket, head, secret_reveal(lease->route.via_auth.secret));
    if (lease->route.dial_host.len)
        return host_parse(&route->dial_host, lease->route.dial_host, &err);
    route->dial_host = target->host;
    return true;
}

/* If no dial is left, one who waits makes the next. To wake all would take quadratic time. */
static void stop_waiting(struct ticket *ticket)
{
    struct group *group = TAKE(ticket->group);
    if (!group)
        return;
    if (ticket->dial) {
        dial_free(TAKE(ticket->dial));
        group->dial_count--;
        all_dials--;
        shares_set(&sockets, &ticket->socket, group->session, 0);
    } else {
        LIST_REMOVE(ticket, in_group);
    }
    if (!group->dial_count && !LIST_EMPTY(&group->waiting))
        task_wake(LIST_FIRST(&group->waiting)->task);
    free_if_empty(group);
}

static void wake_waiting(const struct group *group)
{
    const struct ticket *ticket;
    LIST_FOREACH (ticket, &group->waiting, in_group)
        task_wake(ticket->task);
}

static struct stream *finish_dial(struct ticket *ticket, struct failure *failure)
{
    struct transport *transport = NULL;
    if (!dial_collect(ticket->dial, &transport, failure))
        return NULL;
    struct stream *stream = NULL;
    if (transport) {
        stream = open_stream(add_upstream(ticket, transport), ticket, false);
        wake_waiting(ticket->group);
    }
    stop_waiting(ticket);
    return stream;
}

/* As at the doors, no session may hold more descriptors than it leaves. */
static void start_dial(struct ticket *ticket, struct failure *failure)
{
    uint64_t session = ticket->route.session;
    size_t held = shares_of(&sockets, session), left = descriptors_left();
    left -= MIN(left, all_dials);
    if (held && held >= left) {
        failure_set(failure, REFUSAL_RATE_LIMITED, "the session has too many upstream connections");
        failure_hint(failure, "finish some requests, or raise `ulimit -Hn`");
        return;
    }
    /* Idle ones must never be the reason for that refusal. */
    ticket->is_crowded =
        held >= MIN(left / 2, current_limit(LIMIT_CONNECTIONS) + IDLE_PER_ROUTE_MAX);
    shares_set(&sockets, &ticket->socket, session, 1);
    ticket->dial = dial_start(&ticket->route, buf_span(&ticket->authorization), ticket->task);
    ticket->generation = generation;
    LIST_REMOVE(ticket, in_group);
    ticket->group->dial_count++;
    all_dials++;
}

/* RFC 9113 7. */
static void obey_http1_required(struct ticket *ticket)
{
    char room[KEY_SIZE];
    if (http1_routes.count == 0 || ticket->tries_http2 ||
        !table_get(&http1_routes, make_key(room, &ticket->route)))
        return;
    stop_waiting(ticket);
    ticket->route.protocol = PROTOCOL_HTTP1;
}

struct stream *ticket_redeem(struct ticket *ticket, bool must_be_sure, struct failure *failure)
{
    if (ticket->dial)
        return finish_dial(ticket, failure);

    obey_http1_required(ticket);
    struct group *group = ticket->group ? ticket->group : find_group(&ticket->route);
    while (!ticket->wants_fresh && !LIST_EMPTY(&group->offered)) {
        struct stream *stream = open_stream(LIST_FIRST(&group->offered), ticket, must_be_sure);
        if (stream) {
            stop_waiting(ticket);
            return stream;
        }
    }
    if (!ticket->group)
        LIST_INSERT_HEAD(&group->waiting, ticket, in_group);
    ticket->group = group;
    if (group->is_single_use || group->dial_count == 0 || ticket->wants_fresh)
        start_dial(ticket, failure);
    return NULL;
}

void ticket_free(struct ticket *ticket)
{
    stop_waiting(ticket);
    buf_free(&ticket->authorization);
}

static void retire(const uint64_t *only_session)
{
    for (struct http1_route *route = TAILQ_FIRST(&http1_routes_by_age), *next; route;
         route = next) {
        next = TAILQ_NEXT(route, by_age);
        if (!only_session || route->session == *only_session)
            forget_http1_route(route);
    }
    struct table_cursor cursor = {0};
    for (const struct group *group; (group = table_next(&groups, &cursor));) {
        if (only_session && group->session != *only_session)
            continue;
        struct upstream *upstream;
        LIST_FOREACH (upstream, &group->all, in_all) {
            upstream->is_retired = true;
            set_offered(upstream, false);
            task_wake(&upstream->task);
        }
    }
}

void pool_retire_all(void)
{
    generation++;
    retire(NULL);
}

void pool_retire_session(uint64_t session)
{
    retire(&session);
}
