#include "cli/enter/bridge.h"

#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/file.h"
#include "common/log.h"
#include "common/process.h"
#include "common/state.h"

#define CHUNK (64 * KIB)
#define NO_DESCRIPTOR_PAUSE_MS 10

/* One direction. It reads only once its buffer has been written out. */
struct bridge_flow {
    struct bridge_link *link;
    struct event *readable, *writable;
    size_t sent, length;
    bool has_ended;
    char bytes[CHUNK];
};

struct bridge_link {
    struct bridge_flow flows[2];
};

struct bridge {
    struct event_base *loop;
    const char *socket_path;
};

static void link_close(struct bridge_link *link)
{
    int ends[COUNT_OF(link->flows)];
    for (size_t i = 0; i < COUNT_OF(ends); i++) {
        ends[i] = event_get_fd(link->flows[i].readable);
        event_free(link->flows[i].readable);
        event_free(link->flows[i].writable);
    }
    close(ends[0]);
    close(ends[1]);
    mem_free(link);
}

/* The other direction goes on: a refusal may be on its way to a client that is still sending. */
static void flow_end(struct bridge_flow *flow, bool is_clean)
{
    struct bridge_link *link = flow->link;
    int to = event_get_fd(flow->writable);
    flow->has_ended = true;
    if (!is_clean) {
        /* A reset, so that a cut body does not look whole. */
        setsockopt(to, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
        link_close(link);
        return;
    }
    shutdown(to, SHUT_WR);
    if (link->flows[0].has_ended && link->flows[1].has_ended)
        link_close(link);
}

static void on_writable(evutil_socket_t fd, short what, void *context)
{
    (void)what;
    struct bridge_flow *flow = context;
    ssize_t count = send(fd, flow->bytes + flow->sent, flow->length - flow->sent, MSG_NOSIGNAL);
    if (count < 0 && errno != EAGAIN) {
        flow_end(flow, true);
        return;
    }
    flow->sent += (size_t)MAX(count, 0);
    event_add(flow->sent < flow->length ? flow->writable : flow->readable, NULL);
}

static void on_readable(evutil_socket_t fd, short what, void *context)
{
    struct bridge_flow *flow = context;
    ssize_t count = recv(fd, flow->bytes, sizeof flow->bytes, 0);
    if (count > 0) {
        flow->sent = 0;
        flow->length = (size_t)count;
        on_writable(event_get_fd(flow->writable), what, flow);
    } else if (count < 0 && errno == EAGAIN) {
        event_add(flow->readable, NULL);
    } else {
        flow_end(flow, count == 0);
    }
}

static void link_open(struct event_base *loop, const int ends[2])
{
    struct bridge_link *link = NEW(struct bridge_link);
    for (size_t i = 0; i < COUNT_OF(link->flows); i++) {
        struct bridge_flow *flow = &link->flows[i];
        evutil_make_socket_nonblocking(ends[i]);
        flow->link = link;
        flow->readable = mem_check(event_new(loop, ends[i], EV_READ, on_readable, flow));
        flow->writable = mem_check(event_new(loop, ends[1 - i], EV_WRITE, on_writable, flow));
        event_add(flow->readable, NULL);
    }
}

static void on_client(evutil_socket_t listener, short what, void *context)
{
    (void)what;
    const struct bridge *bridge = context;
    struct error err;

    AUTO_FD int client = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (client < 0) {
        if (errno == EMFILE || errno == ENFILE)
            poll(NULL, 0, NO_DESCRIPTOR_PAUSE_MS);
        return;
    }
    int gateway = state_connect(bridge->socket_path, &err);
    if (gateway < 0) {
        log_line("cannot reach the gateway: %s", err.text);
        return;
    }
    setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    link_open(bridge->loop, (int[]){file_take(&client), gateway});
}

static void on_owner_gone(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what, (void)context;
    _exit(0);
}

static _Noreturn void serve(const char *socket_path, int listener, int owner)
{
    /* Standard input and output are the command's, and so is Ctrl-C, which it may survive. */
    setsid();
    int null = open("/dev/null", O_RDWR);
    dup2(null, STDIN_FILENO);
    dup2(null, STDOUT_FILENO);
    process_allow_descriptors();

    struct bridge bridge = {mem_check(event_base_new()), socket_path};
    struct event *clients =
        mem_check(event_new(bridge.loop, listener, EV_READ | EV_PERSIST, on_client, &bridge));
    if (event_add(clients, NULL) == 0 &&
        event_base_once(bridge.loop, owner, EV_READ, on_owner_gone, NULL, NULL) == 0)
        event_base_dispatch(bridge.loop);
    log_fatal("the bridge to the gateway failed");
}

bool bridge_start(const char *socket_path, uint16_t *port, struct error *err)
{
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    AUTO_FD int listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, size) < 0 ||
        listen(listener, SOMAXCONN) < 0 ||
        getsockname(listener, (struct sockaddr *)&address, &size) < 0)
        return FAIL_ERRNO(err, "cannot listen on 127.0.0.1");
    *port = ntohs(address.sin_port);

    AUTO_FD int owner = (int)syscall(SYS_pidfd_open, getpid(), 0);
    if (owner < 0)
        return FAIL_ERRNO(err, "cannot open a pidfd, which needs Linux 5.3");

    /* The bridge is a grandchild, since the command may wait for all of its children. */
    pid_t middle = fork();
    if (middle == 0) {
        pid_t last = fork();
        if (last == 0)
            serve(socket_path, listener, owner);
        _exit(last < 0);
    }
    int status = 0;
    if (middle < 0 || (waitpid(middle, &status, 0) == middle && status != 0))
        return FAIL(err, "cannot start a process for the bridge; raise the limit on processes");
    return true;
}
