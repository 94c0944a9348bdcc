#include "proxy/upstream/dial.h"

#include <errno.h>
#include <ifaddrs.h>
#include <netinet/tcp.h>
#include <openssl/err.h>

#include "common/file.h"
#include "proxy/upstream/http_connect.h"
#include "proxy/upstream/resolver.h"
#include "proxy/upstream/tls_client.h"

/* An address that is silent for this long makes way for the next, if there is one. */
#define ATTEMPT_MS 4000
#define KEEPALIVE_SECONDS 60

struct dial {
    struct task task;
    struct task *owner;
    struct route route;
    struct buf authorization;
    enum {
        RESOLVING,
        CONNECTING,
        TUNNELLING,
        SHAKING_HANDS,
        ENDED
    } phase;
    struct lookup *lookup;
    size_t tried;
    struct transport *transport;
    struct failure failure;
};

static bool list_own_addresses(struct address **own, size_t *count)
{
    struct ifaddrs *interfaces;
    if (getifaddrs(&interfaces) < 0)
        return false;
    for (const struct ifaddrs *each = interfaces; each; each = each->ifa_next) {
        struct address address;
        if (each->ifa_addr && address_from_socket(&address, NULL, each->ifa_addr))
            *APPEND(*own, *count) = address;
    }
    freeifaddrs(interfaces);
    return true;
}

/* Keeps only the addresses that the route may reach. */
static void guard(struct dial *dial, struct address *addresses, size_t *count)
{
    const char *name = dial->route.host.name;
    AUTO_FREE struct address *own = NULL;
    size_t own_count = 0;
    size_t kept = 0;
    const char *objection = NULL;

    if (!list_own_addresses(&own, &own_count)) {
        failure_set(&dial->failure, REFUSAL_UNAVAILABLE, "cannot list this host's addresses: %s",
                    strerror(errno));
        return;
    }
    for (size_t i = 0; i < *count; i++) {
        objection = address_restriction(&addresses[i], own, own_count);
        if (!objection)
            addresses[kept++] = addresses[i];
    }
    *count = kept;
    if (kept == 0) {
        failure_set(&dial->failure, REFUSAL_ADDRESS_BLOCKED, "%s leads to %s", name, objection);
        failure_hint(&dial->failure, "if that is meant, %s",
                     dial->route.host.is_address ? "allow the address by a rule of its own"
                                                 : "list the name under network.private");
    }
}

/* A company's proxy resolves names, so only an address that stands in the URL can be checked. */
static void guard_route(struct dial *dial)
{
    struct route *route = &dial->route;
    if (!route->via_port)
        guard(dial, dial->lookup->addresses, &dial->lookup->count);
    else if (route->host.is_address)
        guard(dial, &route->host.address, &(size_t){1});
}

static const char *peer_name(const struct dial *dial)
{
    return dial->route.via_port ? "the proxy of network.via" : dial->route.host.name;
}

static int open_socket(const struct address *address, uint16_t port)
{
    static const int on = 1;
    static const int idle = KEEPALIVE_SECONDS;
    struct sockaddr_storage peer;
    socklen_t peer_size = address_to_socket(address, port, &peer);

    AUTO_FD int fd = socket(address->family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    /* A model can think in silence for longer than a NAT remembers a connection. */
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &idle, sizeof idle);
    if (connect(fd, (struct sockaddr *)&peer, peer_size) < 0 && errno != EINPROGRESS)
        return -1;
    return file_take(&fd);
}

/* `error` is why the last address failed. */
static void connect_next(struct dial *dial, int error)
{
    transport_free(TAKE(dial->transport));
    task_clear_deadline(&dial->task);
    while (dial->tried < dial->lookup->count) {
        int fd = open_socket(&dial->lookup->addresses[dial->tried++],
                             dial->route.via_port ? dial->route.via_port : dial->route.dial_port);
        if (fd < 0) {
            error = errno;
            continue;
        }
        dial->phase = CONNECTING;
        dial->transport = transport_new(fd, &dial->task);
        transport_await_connect(dial->transport);
        if (dial->tried < dial->lookup->count)
            task_set_deadline(&dial->task, ATTEMPT_MS);
        return;
    }
    bool is_ours = error == EMFILE || error == ENFILE;
    failure_set(&dial->failure, is_ours ? REFUSAL_UNAVAILABLE : REFUSAL_UPSTREAM_FAILED,
                "cannot connect to %s: %s", peer_name(dial), strerror(error));
}

static void resolve(struct dial *dial)
{
    if (!dial->lookup->is_done)
        return;
    if (dial->lookup->count == 0)
        failure_set(&dial->failure, REFUSAL_UPSTREAM_FAILED, "cannot resolve %s: %s",
                    peer_name(dial), dial->lookup->error);
    else if (!dial->route.any_address)
        guard_route(dial);
    if (!dial->failure.refusal)
        connect_next(dial, 0);
}

static void secure(struct dial *dial)
{
    const struct route *route = &dial->route;
    dial->phase = route->scheme == SCHEME_HTTPS ? SHAKING_HANDS : ENDED;
    if (dial->phase == SHAKING_HANDS)
        transport_start_tls(dial->transport,
                            trust_new_client(&route->host, codec_offer(route->protocol)));
}

static void await_connection(struct dial *dial)
{
    if (dial->transport->is_blocked) {
        if (task_is_late(&dial->task))
            connect_next(dial, ETIMEDOUT);
        return;
    }
    int error = 0;
    socklen_t size = sizeof error;
    if (getsockopt(dial->transport->fd, SOL_SOCKET, SO_ERROR, &error, &size) < 0 || error) {
        connect_next(dial, error ? error : errno);
        return;
    }
    task_clear_deadline(&dial->task);
    if (dial->route.is_tunnelled) {
        via_ask(dial->transport, &dial->route, buf_span(&dial->authorization));
        dial->phase = TUNNELLING;
    } else {
        secure(dial);
    }
}

static void shake_hands(struct dial *dial)
{
    const struct transport *transport = dial->transport;
    const char *name = dial->route.host.name;

    if (transport_handshake(dial->transport)) {
        dial->phase = ENDED;
        return;
    }
    if (!transport->input_broken)
        return;
    long verdict = SSL_get_verify_result(transport->tls);
    const char *reason = ERR_reason_error_string(transport->tls_error);
    if (verdict == X509_V_OK) {
        failure_set(&dial->failure, REFUSAL_UPSTREAM_TLS, "the TLS handshake with %s failed: %s",
                    name, reason ? reason : "the connection closed");
        return;
    }
    failure_set(&dial->failure, REFUSAL_UPSTREAM_TLS, "the certificate of %s is not accepted: %s",
                name, X509_verify_cert_error_string(verdict));
    failure_hint(&dial->failure, "if its CA is your own, list the CA's file under network.trust");
}

static void run(struct task *task)
{
    struct dial *dial = CONTAINER_OF(task, struct dial, task);

    if (dial->phase == RESOLVING)
        resolve(dial);
    else if (dial->phase == CONNECTING)
        await_connection(dial);
    if (dial->phase == TUNNELLING && via_await(dial->transport, &dial->route, &dial->failure))
        secure(dial);
    if (dial->phase == SHAKING_HANDS)
        shake_hands(dial);

    if (dial->failure.refusal)
        dial->phase = ENDED;
    if (dial->phase == ENDED)
        task_wake(dial->owner);
}

struct dial *dial_start(const struct route *route, struct span authorization, struct task *owner)
{
    struct dial *dial = NEW(struct dial);
    task_init(&dial->task, run);
    dial->owner = owner;
    dial->route = *route;
    buf_add(&dial->authorization, authorization);
    dial->lookup = lookup_start(&route->dial_host, &dial->task);
    return dial;
}

bool dial_collect(struct dial *dial, struct transport **transport, struct failure *failure)
{
    if (dial->phase != ENDED)
        return false;
    if (!dial->failure.refusal) {
        *transport = TAKE(dial->transport);
        return true;
    }
    failure_set(failure, dial->failure.refusal, "%s", dial->failure.message);
    if (dial->failure.hint)
        failure_hint(failure, "%s", dial->failure.hint);
    return true;
}

void dial_free(struct dial *dial)
{
    if (!dial)
        return;
    task_end(&dial->task);
    lookup_free(dial->lookup);
    buf_free(&dial->authorization);
    transport_free(dial->transport);
    failure_free(&dial->failure);
    mem_free(dial);
}
