#include "cli/run/publish.h"

#include <errno.h>

#include "common/file.h"
#include "common/log.h"
#include "common/timer.h"
#include "sandbox/bridge.h"
#include "sandbox/control/stage.h"

/* Each takes two of the launcher's descriptors. Further clients wait to be accepted. */
#define CONNECTIONS_MAX 256
#define CONNECT_TIMEOUT_SECONDS 30
/* With no descriptor free, a listener stays readable, so it must not be watched for a while. */
#define PAUSE_MS 100

/* `localhost` is both, and a server that is told to listen there picks either. */
static const struct address loopbacks[] = {{AF_INET, {127, 0, 0, 1}}, {AF_INET6, {[15] = 1}}};
#define FAMILIES COUNT_OF(loopbacks)

struct published_port {
    struct publish *publish;
    uint16_t outside, inside;
    int listeners[FAMILIES]; /* -1 for a family that this machine lacks */
    struct event *clients[FAMILIES];
};

/* A client, until the agent's server has accepted it. */
struct attempt {
    const struct published_port *port;
    int client, server;
    size_t tried; /* how many of `loopbacks` */
    struct event *connected;
    LIST_ENTRY(attempt) in_publish;
};

struct publish {
    struct published_port ports[PUBLISH_PORTS_MAX];
    size_t count, attempt_count;
    int sockets;
    struct bridge bridge;
    struct event *pause;
    LIST_HEAD(, attempt) attempts;
};

/* The host's ports. */

static bool parse(struct published_port *port, struct span text)
{
    uint64_t outside, inside;
    bool has_both = span_contains(text, ':');
    struct span first = span_take_until(&text, ':');

    REQUIRE(span_to_number(first, UINT16_MAX, &outside) &&
            span_to_number(has_both ? text : first, UINT16_MAX, &inside) && inside);
    port->outside = (uint16_t)outside;
    port->inside = (uint16_t)inside;
    return true;
}

/* Sets `*number` if it is 0. Gives -1 and errno on failure. */
static int listen_on(const struct address *address, uint16_t *number)
{
    struct sockaddr_storage storage;
    struct sockaddr *place = (struct sockaddr *)&storage;
    socklen_t size = address_to_socket(address, *number, &storage);
    AUTO_FD int fd = socket(address->family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, place, size) < 0 || listen(fd, SOMAXCONN) < 0 ||
        getsockname(fd, place, &size) < 0 ||
        !address_from_socket(&(struct address){0}, number, place))
        return -1;
    return file_take(&fd);
}

static bool add_port(struct publish *publish, const char *text, struct error *err)
{
    if (publish->count == PUBLISH_PORTS_MAX)
        return FAIL(err, "--publish is given over %d times; publish fewer ports",
                    PUBLISH_PORTS_MAX);
    struct published_port *port = &publish->ports[publish->count++];
    *port = (struct published_port){publish, .listeners = {-1, -1}};
    if (!parse(port, span_of(text)))
        return FAIL(err,
                    "--publish takes PORT or HOST_PORT:PORT, such as 8080:3000, and not \"%.64s\"; "
                    "it always listens on loopback",
                    text);

    for (size_t i = 0; i < FAMILIES; i++) {
        port->listeners[i] = listen_on(&loopbacks[i], &port->outside);
        bool is_absent =
            loopbacks[i].family == AF_INET6 && (errno == EAFNOSUPPORT || errno == EADDRNOTAVAIL);
        if (port->listeners[i] < 0 && !is_absent)
            return FAIL(
                err,
                "cannot publish on this machine's port %u: %s; `--publish 0:%u` picks a free one",
                port->outside, strerror(errno), port->inside);
    }
    return true;
}

struct publish *publish_open(const struct arguments *arguments, struct error *err)
{
    struct publish *publish = NEW(struct publish);
    const char *text;

    for (size_t i = 0; (text = arguments_value_at(arguments, "publish", i)); i++) {
        if (!add_port(publish, text, err)) {
            publish_free(publish);
            return NULL;
        }
    }
    return publish;
}

uint16_t publish_host_port(const struct publish *publish, size_t index)
{
    return index < publish->count ? publish->ports[index].outside : 0;
}

void publish_announce(const struct publish *publish)
{
    for (const struct published_port *port = publish->ports; port < publish->ports + publish->count;
         port++)
        log_line("the agent's port %u is at http://localhost:%u", port->inside, port->outside);
}

bool publish_check_listener(const struct publish *publish, const struct plan_listener *listener,
                            struct error *err)
{
    for (size_t i = 0; i < publish->count; i++) {
        if (listener->port == publish->ports[i].inside && listener->kind != LISTENER_DNS &&
            address_is_loopback(&listener->address))
            return FAIL(err,
                        "port %u in the sandbox cannot both be published and lead to %s; give the "
                        "agent's server another port",
                        listener->port,
                        listener->kind == LISTENER_PROXY ? "the gateway"
                                                         : "your server, as a rule says");
    }
    return true;
}

/* Connections. */

static bool has_room(const struct publish *publish)
{
    return publish->bridge.count + publish->attempt_count < CONNECTIONS_MAX;
}

static void watch_listeners(struct publish *publish, bool accepts)
{
    for (struct published_port *port = publish->ports; port < publish->ports + publish->count;
         port++) {
        for (size_t i = 0; i < FAMILIES && port->clients[i]; i++) {
            if (accepts)
                event_add(port->clients[i], NULL);
            else
                event_del(port->clients[i]);
        }
    }
}

static void on_pause_over(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    watch_listeners(context, true);
}

/* Resets the client, unless it has been passed on. */
static void end_attempt(struct attempt *attempt)
{
    attempt->port->publish->attempt_count--;
    LIST_REMOVE(attempt, in_publish);
    timer_free(attempt->connected);
    bridge_reset(attempt->client);
    file_close(&attempt->client);
    file_close(&attempt->server);
    mem_free(attempt);
}

static void on_connected(evutil_socket_t fd, short what, void *context);

static void connect_next(struct attempt *attempt)
{
    const struct publish *publish = attempt->port->publish;
    while (attempt->tried < FAMILIES) {
        const struct address *address = &loopbacks[attempt->tried++];
        struct sockaddr_storage peer;
        socklen_t size = address_to_socket(address, attempt->port->inside, &peer);
        struct error ignored;

        file_close(&attempt->server);
        attempt->server = stage_socket(publish->sockets, address->family, SOCK_STREAM, 0, &ignored);
        if (connect(attempt->server, (struct sockaddr *)&peer, size) == 0 || errno == EINPROGRESS) {
            attempt->connected = mem_check(
                event_new(publish->bridge.loop, attempt->server, EV_WRITE, on_connected, attempt));
            event_add(attempt->connected, &(struct timeval){CONNECT_TIMEOUT_SECONDS, 0});
            return;
        }
    }
    end_attempt(attempt);
}

static void on_connected(evutil_socket_t fd, short what, void *context)
{
    struct attempt *attempt = context;
    int error = 0;

    timer_free(TAKE(attempt->connected));
    if (!(what & EV_WRITE) ||
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error}) < 0 || error) {
        connect_next(attempt);
        return;
    }
    bridge_join(&attempt->port->publish->bridge, file_take(&attempt->client),
                file_take(&attempt->server));
    end_attempt(attempt);
}

static void on_client(evutil_socket_t listener, short what, void *context)
{
    (void)what;
    const struct published_port *port = context;
    struct publish *publish = port->publish;
    int client = has_room(publish) ? accept4(listener, NULL, NULL, SOCK_CLOEXEC) : -1;

    if (client < 0) {
        watch_listeners(publish, false);
        timer_set(publish->pause, PAUSE_MS);
        return;
    }
    struct attempt *attempt = NEW(struct attempt);
    *attempt = (struct attempt){port, client, -1};
    LIST_INSERT_HEAD(&publish->attempts, attempt, in_publish);
    publish->attempt_count++;
    connect_next(attempt);
}

bool publish_start(struct publish *publish, struct event_base *loop, const struct plan *plan,
                   int sockets, struct relay_gate gate, struct error *err)
{
    if (publish->count && sockets < 0)
        return FAIL(err,
                    "--publish needs the bwrap back end; the users back end lets no connection in");
    for (size_t i = 0; i < plan->listener_count; i++)
        TRY(publish_check_listener(publish, &plan->listeners[i], err));

    publish->sockets = sockets;
    publish->bridge = (struct bridge){loop, gate};
    publish->pause = mem_check(evtimer_new(loop, on_pause_over, publish));
    for (struct published_port *port = publish->ports; port < publish->ports + publish->count;
         port++) {
        for (size_t i = 0; i < FAMILIES && port->listeners[i] >= 0; i++)
            port->clients[i] = mem_check(
                event_new(loop, port->listeners[i], EV_READ | EV_PERSIST, on_client, port));
    }
    watch_listeners(publish, true);
    return true;
}

void publish_free(struct publish *publish)
{
    if (!publish)
        return;
    bridge_close(&publish->bridge);
    for (struct attempt *attempt = LIST_FIRST(&publish->attempts), *next; attempt; attempt = next) {
        next = LIST_NEXT(attempt, in_publish);
        end_attempt(attempt);
    }
    for (struct published_port *port = publish->ports; port < publish->ports + publish->count;
         port++) {
        for (size_t i = 0; i < FAMILIES; i++) {
            timer_free(port->clients[i]);
            file_close(&port->listeners[i]);
        }
    }
    timer_free(publish->pause);
    mem_free(publish);
}
