#include "sandbox/bridge.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "common/mem.h"

#define CHUNK (64 * KIB)

/* One direction. It reads only once its buffer has been written out. */
struct bridge_flow {
    struct bridge_link *link;
    struct event *readable, *writable;
    size_t sent, length;
    bool has_ended;
    char bytes[CHUNK];
};

struct bridge_link {
    struct bridge *bridge;
    struct bridge_flow from_client, from_server;
    LIST_ENTRY(bridge_link) in_bridge;
};

void bridge_reset(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
}

static void link_close(struct bridge_link *link)
{
    const struct bridge_flow *flows[] = {&link->from_client, &link->from_server};
    const int ends[] = {event_get_fd(flows[0]->readable), event_get_fd(flows[1]->readable)};

    for (size_t i = 0; i < COUNT_OF(flows); i++) {
        event_free(flows[i]->readable);
        event_free(flows[i]->writable);
    }
    close(ends[0]);
    close(ends[1]);
    LIST_REMOVE(link, in_bridge);
    link->bridge->count--;
    mem_free(link);
}

static void flow_break(struct bridge_flow *flow)
{
    bridge_reset(event_get_fd(flow->writable));
    link_close(flow->link);
}

/* The other direction goes on: a refusal may be on its way to a client that is still sending. */
static void flow_end(struct bridge_flow *flow)
{
    struct bridge_link *link = flow->link;
    flow->has_ended = true;
    shutdown(event_get_fd(flow->writable), SHUT_WR);
    if (link->from_client.has_ended && link->from_server.has_ended)
        link_close(link);
}

static void on_writable(evutil_socket_t fd, short what, void *context)
{
    (void)what;
    struct bridge_flow *flow = context;
    ssize_t count = send(fd, flow->bytes + flow->sent, flow->length - flow->sent, MSG_NOSIGNAL);
    if (count < 0 && errno != EAGAIN) {
        flow_end(flow);
        return;
    }
    flow->sent += (size_t)MAX(count, 0);
    event_add(flow->sent < flow->length ? flow->writable : flow->readable, NULL);
}

static bool may_pass(const struct bridge_flow *flow)
{
    const struct relay_gate *gate = &flow->link->bridge->gate;
    return flow == &flow->link->from_client || !gate->is_open || gate->is_open(gate->context);
}

static void on_readable(evutil_socket_t fd, short what, void *context)
{
    struct bridge_flow *flow = context;
    ssize_t count = recv(fd, flow->bytes, sizeof flow->bytes, 0);
    if (count == 0) {
        flow_end(flow);
    } else if (count < 0 && errno == EAGAIN) {
        event_add(flow->readable, NULL);
    } else if (count < 0 || !may_pass(flow)) {
        flow_break(flow);
    } else {
        flow->sent = 0;
        flow->length = (size_t)count;
        on_writable(event_get_fd(flow->writable), what, flow);
    }
}

static void flow_start(struct bridge_flow *flow, struct bridge_link *link, int from, int to)
{
    struct event_base *loop = link->bridge->loop;
    evutil_make_socket_nonblocking(from);
    setsockopt(to, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    flow->link = link;
    flow->readable = mem_check(event_new(loop, from, EV_READ, on_readable, flow));
    flow->writable = mem_check(event_new(loop, to, EV_WRITE, on_writable, flow));
    event_add(flow->readable, NULL);
}

void bridge_join(struct bridge *bridge, int client, int server)
{
    struct bridge_link *link = NEW(struct bridge_link);
    link->bridge = bridge;
    LIST_INSERT_HEAD(&bridge->links, link, in_bridge);
    bridge->count++;
    flow_start(&link->from_client, link, client, server);
    flow_start(&link->from_server, link, server, client);
}

void bridge_close(struct bridge *bridge)
{
    for (struct bridge_link *link = LIST_FIRST(&bridge->links), *next; link; link = next) {
        next = LIST_NEXT(link, in_bridge);
        flow_break(&link->from_server);
    }
}
