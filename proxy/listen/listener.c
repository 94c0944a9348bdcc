#include "proxy/listen/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include "common/file.h"
#include "common/timer.h"
#include "proxy/io/current_limits.h"
#include "proxy/io/descriptors.h"
#include "proxy/listen/client.h"
#include "proxy/listen/probes.h"
#include "proxy/listen/registry.h"
#include "proxy/listen/stub_dns.h"

#define ACCEPTS_PER_TURN 16
/* With no descriptor free, a listener stays readable, so it must not be watched for a while. */
#define PAUSE_MS 100

/* From <linux/netfilter_ipv4.h>, which clashes with the C library's headers. IPv6 has the same. */
#define SO_ORIGINAL_DST 80

struct door {
    int fd;
    uint64_t session;
    enum listener_kind kind;
    struct host host;       /* for capture: the one name that leads here, if any */
    struct address address; /* for capture: where it is bound */
    struct event *readable, *pause;
    LIST_ENTRY(door) in_all;
};

static LIST_HEAD(, door) doors;

bool door_has_room(uint64_t session)
{
    return roll_count(session) < MIN(current_limit(LIMIT_CONNECTIONS), descriptors_left());
}

/* Anyone can hold connections to the shared port, so there the oldest unknown one makes way. */
static bool make_room(uint64_t session)
{
    return door_has_room(session) || (session == 0 && roll_dismiss_oldest(session));
}

static void turn_away(int fd)
{
    static const char answer[] =
        "HTTP/1.1 429 Too Many Requests\r\nPostern-Error: rate_limited\r\n"
        "Proxy-Status: postern; error=connection_limit_reached\r\nRetry-After: 1\r\n"
        "Content-Type: application/json\r\nConnection: close\r\n\r\n"
        "{\"error\":\"rate_limited\",\"message\":\"there are too many open connections\","
        "\"hint\":\"close some, or raise limits.connections and `ulimit -Hn`\","
        "\"request_id\":\"\"}\n";
    char request[4 * KIB];

    /* Unread input would turn the close into a reset. */
    if (recv(fd, request, sizeof request, 0) > 0)
        explicit_bzero(request, sizeof request);
    send(fd, answer, sizeof answer - 1, MSG_NOSIGNAL);
}

/* A captured connection was meant for the address that it came to, or that a redirect replaced. */
static bool find_destination(int fd, struct address *address, uint16_t *port)
{
    struct sockaddr_storage local = {0};
    socklen_t size = sizeof local;
    if (getsockopt(fd, IPPROTO_IP, SO_ORIGINAL_DST, &local, &size) < 0 &&
        getsockopt(fd, IPPROTO_IPV6, SO_ORIGINAL_DST, &local, &size) < 0) {
        size = sizeof local;
        REQUIRE(getsockname(fd, (struct sockaddr *)&local, &size) == 0);
    }
    return address_from_socket(address, port, (struct sockaddr *)&local);
}

static void describe_capture(const struct door *door, int fd, struct entry *entry)
{
    entry->kind = door->host.name[0] ? ENTRY_TUNNEL : ENTRY_CAPTURED;
    entry->host.is_address = find_destination(fd, &entry->host.address, &entry->port);
    if (entry->kind == ENTRY_TUNNEL)
        entry->host = door->host;
    else if (entry->host.is_address)
        address_format(&entry->host.address, entry->host.name);
}

static void admit(const struct door *door, int fd, const struct sockaddr *peer)
{
    static const int on = 1;
    struct entry entry = {.session = door->session};
    struct address address;

    if (address_from_socket(&address, NULL, peer)) {
        address_format(&address, entry.peer);
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    }
    if (door->kind == LISTENER_CAPTURE)
        describe_capture(door, fd, &entry);
    else
        entry.kind = peer->sa_family == AF_UNIX ? ENTRY_SOCKET : ENTRY_PROXY;
    client_start(fd, &entry);
}

static void on_connection(evutil_socket_t listener, short what, void *context)
{
    (void)what;
    struct door *door = context;

    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        struct sockaddr_storage peer = {0};
        socklen_t size = sizeof peer;
        AUTO_FD int fd =
            accept4(listener, (struct sockaddr *)&peer, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0 && door->kind == LISTENER_PROBES) {
            probes_serve(file_take(&fd));
        } else if (fd >= 0 && make_room(door->session)) {
            admit(door, file_take(&fd), (struct sockaddr *)&peer);
        } else if (fd >= 0) {
            turn_away(fd);
        } else if (errno == EAGAIN) {
            return;
        } else if (errno != ECONNABORTED && errno != EINTR) {
            event_del(door->readable);
            timer_set(door->pause, PAUSE_MS);
            return;
        }
    }
}

static bool find_capture(const void *context, const struct host *name, struct address *address)
{
    const struct door *asked = context;
    const struct door *found = NULL;
    const struct door *door;

    /* The list has the newest first, and the oldest door for any name is the one to give. */
    LIST_FOREACH (door, &doors, in_all) {
        if (door->session != asked->session || door->address.family != AF_INET)
            continue;
        if (strcmp(door->host.name, name->name) == 0 ||
            (!door->host.name[0] && (!found || !found->host.name[0])))
            found = door;
    }
    if (found)
        *address = found->address;
    return found != NULL;
}

static void on_query(evutil_socket_t fd, short what, void *context)
{
    (void)what;
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        char query[DNS_QUERY_MAX];
        struct sockaddr_storage peer;
        socklen_t size = sizeof peer;
        ssize_t len = recvfrom(fd, query, sizeof query, 0, (struct sockaddr *)&peer, &size);
        if (len < 0)
            return;
        AUTO_BUF struct buf answer = {0};
        dns_answer(&answer, span_make(query, (size_t)len), find_capture, context);
        if (buf_len(&answer))
            sendto(fd, buf_bytes(&answer), buf_len(&answer), 0, (struct sockaddr *)&peer, size);
    }
}

static void on_pause_over(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    event_add(((struct door *)context)->readable, NULL);
}

bool door_open(int fd, const struct message_listen *listen, struct error *err)
{
    struct door *door = NEW(struct door);
    door->fd = fd;
    door->session = listen->session;
    door->kind = listen->kind;
    door->readable =
        mem_check(event_new(task_loop(), fd, EV_READ | EV_PERSIST,
                            door->kind == LISTENER_DNS ? on_query : on_connection, door));
    door->pause = mem_check(evtimer_new(task_loop(), on_pause_over, door));
    LIST_INSERT_HEAD(&doors, door, in_all);
    descriptors_note_door(true);

    if (listen->host.len && !host_parse(&door->host, listen->host, err))
        return FAIL_WITHIN(err, "a listener has a bad host");
    if (door->kind == LISTENER_CAPTURE && !find_destination(fd, &door->address, NULL))
        return FAIL(err, "a listener for capture has no IP address");
    if (fcntl(fd, F_SETFL, O_NONBLOCK) < 0 || event_add(door->readable, NULL) < 0)
        return FAIL_ERRNO(err, "cannot watch a listener");
    return true;
}

static void close_door(struct door *door)
{
    LIST_REMOVE(door, in_all);
    descriptors_note_door(false);
    event_free(door->readable);
    event_free(door->pause);
    file_close(&door->fd);
    mem_free(door);
}

void door_close_session(uint64_t session)
{
    for (struct door *door = LIST_FIRST(&doors), *next; door; door = next) {
        next = LIST_NEXT(door, in_all);
        if (door->session == session)
            close_door(door);
    }
}

void door_close_agents(void)
{
    for (struct door *door = LIST_FIRST(&doors), *next; door; door = next) {
        next = LIST_NEXT(door, in_all);
        if (door->kind != LISTENER_PROBES)
            close_door(door);
    }
}
