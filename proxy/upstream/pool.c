#include "proxy/upstream/pool.h"

#include "common/table.h"
#include "proxy/io/quota.h"

/* Servers close idle connections after a minute or so; it is better to be first. */
#define IDLE_TIMEOUT_MS 30000
#define IDLE_PER_ROUTE_MAX 256
#define HTTP1_ROUTES_MAX 4096
#define KEY_SIZE sizeof(struct route)

struct pooled_conn {
    struct task task;
    struct transport *transport;
    struct codec *codec;
    struct route_group *group;
    struct charge socket, memory;
    bool is_retired, is_available;
    bool is_remembered; /* in http1_routes */
    LIST_ENTRY(pooled_conn) in_all, in_available;
};

/* The connections of one route. It lives while it has any, or a request that dials or waits. */
struct route_group {
    struct pool *pool;
    uint64_t session;
    struct buf key;
    LIST_HEAD(, pooled_conn) all;
    LIST_HEAD(, pooled_conn) available; /* those that can take a request, last used first */
    size_t available_count;

    /* Unless the upstream is known to speak only HTTP/1.1, one dial may serve all that wait. */
    LIST_HEAD(, pool_request) waiting; /* those that have no dial of their own */
    size_t dial_count;
    bool is_one_at_a_time;
};

/* A route whose server has said HTTP_1_1_REQUIRED. It outlives the route's connections. */
struct http1_route {
    uint64_t session;
    struct buf key;
    TAILQ_ENTRY(http1_route) by_age;
};

struct pool {
    struct dialer *dialer;
    struct table groups, http1_routes; /* both by the route's key */
    TAILQ_HEAD(, http1_route) http1_routes_by_age;
    struct session_usage sockets;
    size_t dial_count;   /* these may have yet to open their sockets */
    uint64_t generation; /* counts pool_retire_all */
};

struct pool *pool_new(struct dialer *dialer)
{
    struct pool *pool = NEW(struct pool);
    pool->dialer = dialer;
    TAILQ_INIT(&pool->http1_routes_by_age);
    return pool;
}

/* P2: the key has the host, so a connection that was verified for one name serves no other. */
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

static struct route_group *find_group(struct pool *pool, const struct route *route)
{
    char room[KEY_SIZE];
    struct span key = make_key(room, route);
    struct route_group *group = table_get(&pool->groups, key);
    if (!group) {
        group = NEW(struct route_group);
        group->pool = pool;
        group->session = route->session;
        group->is_one_at_a_time =
            route->protocol == PROTOCOL_HTTP1 || route->protocol == PROTOCOL_RAW;
        buf_add(&group->key, key);
        table_put(&pool->groups, key, group);
    }
    return group;
}

static void free_if_empty(struct route_group *group)
{
    if (!LIST_EMPTY(&group->all) || !LIST_EMPTY(&group->waiting) || group->dial_count)
        return;
    table_remove(&group->pool->groups, buf_span(&group->key));
    buf_free(&group->key);
    mem_free(group);
}

static void forget_http1_route(struct pool *pool, struct http1_route *route)
{
    table_remove(&pool->http1_routes, buf_span(&route->key));
    TAILQ_REMOVE(&pool->http1_routes_by_age, route, by_age);
    buf_free(&route->key);
    mem_free(route);
}

static void remember_http1_route(const struct route_group *group)
{
    struct pool *pool = group->pool;
    if (table_get(&pool->http1_routes, buf_span(&group->key)))
        return;
    if (pool->http1_routes.count == HTTP1_ROUTES_MAX)
        forget_http1_route(pool, TAILQ_FIRST(&pool->http1_routes_by_age));
    struct http1_route *route = NEW(struct http1_route);
    route->session = group->session;
    buf_add(&route->key, buf_span(&group->key));
    table_put(&pool->http1_routes, buf_span(&route->key), route);
    TAILQ_INSERT_TAIL(&pool->http1_routes_by_age, route, by_age);
}

static void set_available(struct pooled_conn *conn, bool is_available)
{
    struct route_group *group = conn->group;
    if (conn->is_available == is_available)
        return;
    conn->is_available = is_available;
    if (is_available) {
        LIST_INSERT_HEAD(&group->available, conn, in_available);
        group->available_count++;
    } else {
        LIST_REMOVE(conn, in_available);
        group->available_count--;
    }
}

static void free_conn(struct pooled_conn *conn)
{
    struct route_group *group = conn->group;

    set_available(conn, false);
    LIST_REMOVE(conn, in_all);
    usage_set(&group->pool->sockets, &conn->socket, group->session, 0);
    memory_release(&conn->memory);
    free_if_empty(group);
    conn->codec->ops->free(conn->codec);
    transport_free(conn->transport);
    task_end(&conn->task);
    mem_free(conn);
}

/* The connection is freed only when its output is sent, which may be the end of a tunnel's data. */
static void shut_down(struct pooled_conn *conn)
{
    struct codec *codec = conn->codec;
    struct task *task = &conn->task;

    set_available(conn, false);
    codec->ops->stop(codec);
    if (codec->state == CODEC_ABORTED || transport_shut(conn->transport) || task_is_late(task))
        free_conn(conn);
}

static void run(struct task *task)
{
    struct pooled_conn *conn = CONTAINER_OF(task, struct pooled_conn, task);
    struct codec *codec = conn->codec;

    codec->ops->pump(codec);
    if (codec->requires_http1 && !conn->is_remembered) {
        remember_http1_route(conn->group);
        conn->is_remembered = conn->is_retired = true;
    }
    bool is_usable = codec->state == CODEC_OPEN && !conn->is_retired;
    set_available(conn, is_usable && codec->can_open);
    if (codec->stream_count) {
        memory_charge(&conn->memory, conn->group->session,
                      transport_memory(conn->transport) + codec->memory);
        return;
    }
    memory_release(&conn->memory);
    if (!task->deadline)
        task_set_deadline(task, IDLE_TIMEOUT_MS);
    if (!is_usable || task_is_late(task) || conn->group->available_count > IDLE_PER_ROUTE_MAX)
        shut_down(conn);
}

static struct pooled_conn *add_conn(const struct pool_request *request, struct transport *transport)
{
    enum protocol protocol =
        transport->tls ? protocol_from_alpn(transport->tls) : request->route.protocol;
    struct pool *pool = request->group->pool;
    struct pooled_conn *conn = NEW(struct pooled_conn);

    task_init(&conn->task, run);
    transport->task = &conn->task;
    conn->transport = transport;
    conn->codec = codec_new(protocol, transport, CODEC_CLIENT);
    conn->codec->session = request->route.session;
    conn->is_retired = request->generation != pool->generation || request->is_surplus;
    usage_set(&pool->sockets, &conn->socket, request->route.session, 1);
    conn->group = request->group;
    conn->group->is_one_at_a_time = protocol != PROTOCOL_HTTP2;
    LIST_INSERT_HEAD(&conn->group->all, conn, in_all);
    task_wake(&conn->task);
    return conn;
}

static struct stream *open_stream(struct pooled_conn *conn, struct pool_request *request,
                                  bool checks_liveness)
{
    struct codec *codec = conn->codec;
    struct stream *stream = codec->ops->open(codec, checks_liveness);
    set_available(conn, stream && codec->can_open && !conn->is_retired);
    if (stream) {
        task_clear_deadline(&conn->task);
        stream->user = request->task;
        request->tries_http2 = false;
    }
    return stream;
}

bool pool_request_init(struct pool_request *request, const struct target *target,
                       const struct head *head, const struct message_lease *lease,
                       struct task *task, struct error *err)
{
    struct route *route = &request->route;

    request->task = task;
    request->tries_http2 = protocol_needs_http2(head);
    route->session = lease->session;
    route->scheme = target->scheme;
    route->protocol = protocol_for_request(target->scheme, head);
    route->host = route->dial_host = target->host;
    route->dial_port = lease->route.dial_port ?: target->port;
    route->any_address = lease->route.any_address;
    route->via_port = lease->route.via_port;
    /* A company's proxy forwards plain HTTP/1.1 itself, and everything else needs a tunnel. */
    bool is_plain =
        route->scheme == SCHEME_HTTP && route->protocol == PROTOCOL_HTTP1 && !head->upgrade.len;
    route->is_tunnelled = route->via_port && !is_plain;
    return lease->route.dial_host.len == 0 ||
           host_parse(&route->dial_host, lease->route.dial_host, err);
}

/* If no dial is left, one waiting request makes the next. Waking all would take quadratic time. */
void pool_cancel(struct pool_request *request)
{
    struct route_group *group = TAKE(request->group);
    if (!group)
        return;
    if (request->dial) {
        dial_free(TAKE(request->dial));
        group->dial_count--;
        group->pool->dial_count--;
        usage_set(&group->pool->sockets, &request->socket, group->session, 0);
    } else {
        LIST_REMOVE(request, in_group);
    }
    if (!group->dial_count && !LIST_EMPTY(&group->waiting))
        task_wake(LIST_FIRST(&group->waiting)->task);
    free_if_empty(group);
}

static void wake_waiting(const struct route_group *group)
{
    const struct pool_request *request;
    LIST_FOREACH (request, &group->waiting, in_group)
        task_wake(request->task);
}

static struct stream *finish_dial(struct pool_request *request, struct failure *failure)
{
    struct transport *transport = NULL;
    if (!dial_collect(request->dial, &transport, failure))
        return NULL;
    struct stream *stream = NULL;
    if (transport) {
        stream = open_stream(add_conn(request, transport), request, false);
        wake_waiting(request->group);
    }
    pool_cancel(request);
    return stream;
}

/* As at the listeners, no session may hold more descriptors than it leaves for the others. */
static void start_dial(struct pool *pool, struct pool_request *request, const struct head *connect,
                       struct failure *failure)
{
    uint64_t session = request->route.session;
    size_t held = usage_of(&pool->sockets, session), left = descriptors_left();
    left -= MIN(left, pool->dial_count);
    if (held && held >= left) {
        failure_set(failure, REFUSAL_RATE_LIMITED, "the session has too many upstream connections");
        failure_hint(failure, "finish some requests, or raise `ulimit -Hn`");
        return;
    }
    /* Idle connections must never cause the refusal above, so they get half of the room at most. */
    request->is_surplus =
        held >= MIN(left / 2, current_limit(LIMIT_CONNECTIONS) + IDLE_PER_ROUTE_MAX);
    usage_set(&pool->sockets, &request->socket, session, 1);
    request->dial = dial_start(pool->dialer, &request->route, connect, request->task);
    request->generation = pool->generation;
    LIST_REMOVE(request, in_group);
    request->group->dial_count++;
    pool->dial_count++;
}

/* RFC 9113 7. */
static void apply_http1_required(struct pool *pool, struct pool_request *request)
{
    char room[KEY_SIZE];
    if (pool->http1_routes.count == 0 || request->tries_http2 ||
        !table_get(&pool->http1_routes, make_key(room, &request->route)))
        return;
    pool_cancel(request);
    request->route.protocol = PROTOCOL_HTTP1;
}

struct stream *pool_acquire(struct pool *pool, struct pool_request *request,
                            const struct head *connect, bool checks_liveness,
                            struct failure *failure)
{
    if (request->dial)
        return finish_dial(request, failure);

    apply_http1_required(pool, request);
    struct route_group *group = request->group ? request->group : find_group(pool, &request->route);
    while (!request->wants_fresh && !LIST_EMPTY(&group->available)) {
        struct stream *stream =
            open_stream(LIST_FIRST(&group->available), request, checks_liveness);
        if (stream) {
            pool_cancel(request);
            return stream;
        }
    }
    if (!request->group)
        LIST_INSERT_HEAD(&group->waiting, request, in_group);
    request->group = group;
    if (group->is_one_at_a_time || group->dial_count == 0 || request->wants_fresh)
        start_dial(pool, request, connect, failure);
    return NULL;
}

static void retire(struct pool *pool, const uint64_t *only_session)
{
    for (struct http1_route *route = TAILQ_FIRST(&pool->http1_routes_by_age), *next; route;
         route = next) {
        next = TAILQ_NEXT(route, by_age);
        if (!only_session || route->session == *only_session)
            forget_http1_route(pool, route);
    }
    struct table_cursor cursor = {0};
    for (const struct route_group *group; (group = table_next(&pool->groups, &cursor));) {
        if (only_session && group->session != *only_session)
            continue;
        struct pooled_conn *conn;
        LIST_FOREACH (conn, &group->all, in_all) {
            conn->is_retired = true;
            set_available(conn, false);
            task_wake(&conn->task);
        }
    }
}

void pool_retire_all(struct pool *pool)
{
    pool->generation++;
    retire(pool, NULL);
}

void pool_retire_session(struct pool *pool, uint64_t session)
{
    retire(pool, &session);
}
