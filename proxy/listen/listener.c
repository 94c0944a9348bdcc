#include "proxy/listen/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>

#include "common/file.h"
#include "common/timer.h"
#include "proxy/exchange/reply.h"
#include "proxy/io/broker_rpc.h"
#include "proxy/io/quota.h"
#include "proxy/listen/client.h"
#include "proxy/listen/probes.h"
#include "proxy/listen/registry.h"
#include "proxy/listen/stub_dns.h"

#define ACCEPTS_PER_TURN 16
/* With no descriptor free, a listener stays readable, so it must not be watched for a while. */
#define PAUSE_MS 100

/* From <linux/netfilter_ipv4.h>, which clashes with the C library's headers. IPv6 has the same. */
#define SO_ORIGINAL_DST 80

struct listener {
    const struct exchange_context *context;
    int fd;
    uint64_t session;
    enum listener_kind kind;
    struct host host;       /* for capture: the one name that leads here, if any */
    struct address address; /* for capture: where it is bound */
    /* If any name may lead here: the last that did, and the number of that answer. */
    bool takes_any_name;
    struct host last_name;
    uint64_t last_answer;
    struct event *readable, *pause;
    LIST_ENTRY(listener) in_all;
};

static LIST_HEAD(, listener) listeners;

/* Anyone can fill the shared port, so it closes its oldest unidentified connection instead. */
static bool make_room(uint64_t session)
{
    return registry_has_room(session) || (session == 0 && registry_evict_oldest(session));
}

static void refuse_connection(int fd)
{
    AUTO_BUF struct buf response = {0};
    char request[4 * KIB];

    /* Unread input would turn the close into a reset. */
    if (recv(fd, request, sizeof request, 0) > 0)
        explicit_bzero(request, sizeof request);
    reply_add_connection_limit(&response);
    send(fd, buf_bytes(&response), buf_len(&response), MSG_NOSIGNAL);
}

/* The address that the agent dialled: the one that a firewall redirected, or else the local one. */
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

static void describe_capture(const struct listener *listener, int fd, struct ingress *ingress)
{
    ingress->kind = listener->host.name[0] ? INGRESS_TUNNEL : INGRESS_CAPTURED;
    ingress->host.is_address = find_destination(fd, &ingress->host.address, &ingress->port);
    if (ingress->kind == INGRESS_TUNNEL)
        ingress->host = listener->host;
    else if (ingress->host.is_address)
        address_format(&ingress->host.address, ingress->host.name);
}

static void admit(const struct listener *listener, int fd, const struct sockaddr *peer)
{
    static const int on = 1;
    struct ingress ingress = {.session = listener->session};
    struct address address;

    if (address_from_socket(&address, NULL, peer)) {
        address_format(&address, ingress.peer);
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    }
    if (listener->kind == LISTENER_CAPTURE)
        describe_capture(listener, fd, &ingress);
    else
        ingress.kind = peer->sa_family == AF_UNIX ? INGRESS_SOCKET : INGRESS_PROXY;
    client_start(listener->context, fd, &ingress);
}

static void on_connection(evutil_socket_t listen_fd, short what, void *context)
{
    (void)what;
    struct listener *listener = context;

    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        struct sockaddr_storage peer = {0};
        socklen_t size = sizeof peer;
        AUTO_FD int fd =
            accept4(listen_fd, (struct sockaddr *)&peer, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0 && listener->kind == LISTENER_PROBES) {
            probes_serve(file_take(&fd));
        } else if (fd >= 0 && make_room(listener->session)) {
            admit(listener, file_take(&fd), (struct sockaddr *)&peer);
        } else if (fd >= 0) {
            refuse_connection(fd);
        } else if (errno == EAGAIN) {
            return;
        } else if (errno != ECONNABORTED && errno != EINTR) {
            event_del(listener->readable);
            timer_set(listener->pause, PAUSE_MS);
            return;
        }
    }
}

/*
 * A name gets the address of its own listener, if it has one. Other names take turns at a few
 * addresses, so that the address of a refused connection tells which name was meant.
 */
static bool find_capture(const void *context, const struct host *name, struct address *address)
{
    static uint64_t answers;
    const struct listener *resolver = context;
    struct listener *own = NULL, *same = NULL, *oldest = NULL, *listener;

    LIST_FOREACH (listener, &listeners, in_all) {
        if (listener->session != resolver->session || listener->address.family != AF_INET)
            continue;
        if (strcmp(listener->host.name, name->name) == 0)
            own = listener;
        else if (strcmp(listener->last_name.name, name->name) == 0)
            same = listener;
        else if (listener->takes_any_name &&
                 (!oldest || listener->last_answer <= oldest->last_answer))
            oldest = listener;
    }
    REQUIRE(listener = own ?: same ?: oldest);
    listener->last_name = *name;
    listener->last_answer = ++answers;
    *address = listener->address;
    return true;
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

/* The host that an agent meant when it dialled `address`. False if that is not known. */
static bool find_host(uint64_t session, const struct address *address, struct host *host)
{
    const struct listener *listener;
    struct error none;

    if (address_is_loopback(address))
        return host_parse(host, SPAN("localhost"), &none);
    LIST_FOREACH (listener, &listeners, in_all) {
        if (listener->session != session || !address_equal(&listener->address, address))
            continue;
        *host = listener->takes_any_name ? listener->last_name : listener->host;
        if (host->name[0])
            return true;
    }
    return false;
}

/* The sandbox's kernel has refused these connections. The broker only records them. */
static void on_reset(evutil_socket_t fd, short what, void *context)
{
    (void)what;
    const struct listener *listener = context;
    struct {
        struct iphdr ip;
        struct tcphdr tcp;
    } packet;

    for (int i = 0; i < ACCEPTS_PER_TURN && recv(fd, &packet, sizeof packet, 0) == sizeof packet;
         i++) {
        struct address address = {AF_INET};
        struct host host;
        memcpy(address.bytes, &packet.ip.saddr, sizeof packet.ip.saddr);
        if (find_host(listener->session, &address, &host))
            rpc_send(&(struct message){.type = MESSAGE_OPEN,
                                       .open = {rpc_unused_id(),
                                                {.session = listener->session},
                                                span_of(host.name),
                                                ntohs(packet.tcp.source),
                                                .was_reset = true}});
    }
}

static void on_pause_over(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    event_add(((struct listener *)context)->readable, NULL);
}

bool listener_open(const struct exchange_context *context, int fd,
                   const struct message_listen *listen, struct error *err)
{
    struct listener *listener = NEW(struct listener);
    listener->context = context;
    listener->fd = fd;
    listener->session = listen->session;
    listener->kind = listen->kind;
    listener->readable = mem_check(event_new(task_loop(), fd, EV_READ | EV_PERSIST,
                                             listener->kind == LISTENER_DNS      ? on_query
                                             : listener->kind == LISTENER_RESETS ? on_reset
                                                                                 : on_connection,
                                             listener));
    listener->pause = mem_check(evtimer_new(task_loop(), on_pause_over, listener));
    LIST_INSERT_HEAD(&listeners, listener, in_all);
    descriptors_count_listener(true);

    listener->takes_any_name = span_equal(listen->host, SPAN(LISTENER_ANY_NAME));
    if (listen->host.len && !listener->takes_any_name &&
        !host_parse(&listener->host, listen->host, err))
        return FAIL_WITHIN(err, "a listener has a bad host");
    if (listener->kind == LISTENER_CAPTURE && !find_destination(fd, &listener->address, NULL))
        return FAIL(err, "a listener for capture has no IP address");
    if (fcntl(fd, F_SETFL, O_NONBLOCK) < 0 || event_add(listener->readable, NULL) < 0)
        return FAIL_ERRNO(err, "cannot watch a listener");
    return true;
}

static void close_listener(struct listener *listener)
{
    LIST_REMOVE(listener, in_all);
    descriptors_count_listener(false);
    event_free(listener->readable);
    event_free(listener->pause);
    file_close(&listener->fd);
    mem_free(listener);
}

void listener_close_session(uint64_t session)
{
    for (struct listener *listener = LIST_FIRST(&listeners), *next; listener; listener = next) {
        next = LIST_NEXT(listener, in_all);
        if (listener->session == session)
            close_listener(listener);
    }
}

void listener_close_agents(void)
{
    for (struct listener *listener = LIST_FIRST(&listeners), *next; listener; listener = next) {
        next = LIST_NEXT(listener, in_all);
        if (listener->kind != LISTENER_PROBES)
            close_listener(listener);
    }
}
