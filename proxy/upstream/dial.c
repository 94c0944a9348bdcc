#include "proxy/upstream/dial.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>

#include "certs/anchors.h"
#include "common/file.h"
#include "common/log.h"
#include "proxy/upstream/company_proxy.h"

/* If an address has not answered in this time, the next one is tried, if there is one. */
#define ATTEMPT_TIMEOUT_MS 4000
#define KEEPALIVE_SECONDS 60

struct dialer {
    struct resolver *resolver;
    struct buf own, roots; /* PEM */
    SSL_CTX *tls;          /* made from those by the first dial that needs it */
};

struct dial {
    struct dialer *dialer;
    struct task task;
    struct task *owner;
    struct route route;
    const struct head *connect;
    enum {
        RESOLVING,
        CONNECTING,
        TUNNELLING,
        HANDSHAKING,
        ENDED
    } phase;
    struct lookup *lookup;
    size_t tried; /* how many of the addresses */
    struct transport *transport;
    struct failure failure;
};

struct dialer *dialer_new(struct resolver *resolver)
{
    struct dialer *dialer = NEW(struct dialer);
    dialer->resolver = resolver;
    return dialer;
}

void dialer_set_trust(struct dialer *dialer, struct span own, struct span roots)
{
    SSL_CTX_free(TAKE(dialer->tls));
    buf_clear(&dialer->own);
    buf_add(&dialer->own, own);
    buf_clear(&dialer->roots);
    buf_add(&dialer->roots, roots);
}

/* P3: an allowed name must not lead to a private or metadata address, or to this host. */
static void drop_blocked_addresses(struct dial *dial, struct address *addresses, size_t *count)
{
    const char *name = dial->route.host.name;
    AUTO_FREE struct address *own = NULL;
    size_t own_count = 0;
    size_t kept = 0;
    const char *objection = NULL;

    if (!address_list_own(&own, &own_count)) {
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
static void check_addresses(struct dial *dial)
{
    struct route *route = &dial->route;
    if (!route->via_port)
        drop_blocked_addresses(dial, dial->lookup->addresses, &dial->lookup->count);
    else if (route->host.is_address)
        drop_blocked_addresses(dial, &route->host.address, &(size_t){1});
}

static const char *peer_name(const struct dial *dial)
{
    return dial->route.via_port ? COMPANY_PROXY_NAME : dial->route.host.name;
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
            task_set_deadline(&dial->task, ATTEMPT_TIMEOUT_MS);
        return;
    }
    bool is_local_fault = error == EMFILE || error == ENFILE;
    failure_set(&dial->failure, is_local_fault ? REFUSAL_UNAVAILABLE : REFUSAL_UPSTREAM_FAILED,
                "cannot connect to %s: %s", peer_name(dial), strerror(error));
}

static void await_addresses(struct dial *dial)
{
    if (!dial->lookup->is_done)
        return;
    if (dial->lookup->count == 0)
        failure_set(&dial->failure, REFUSAL_UPSTREAM_FAILED, "cannot resolve %s: %s",
                    peer_name(dial), dial->lookup->error.text);
    else if (!dial->route.any_address)
        check_addresses(dial);
    if (!dial->failure.refusal)
        connect_next(dial, 0);
}

static SSL_CTX *tls_context(struct dialer *dialer)
{
    if (dialer->tls)
        return dialer->tls;
    SSL_CTX *tls = dialer->tls = mem_check(SSL_CTX_new(TLS_client_method()));
    SSL_CTX_set_min_proto_version(tls, TLS1_2_VERSION);
    /* P2: no session is resumed, so every connection's certificate is verified. */
    SSL_CTX_set_options(tls, SSL_OP_NO_TICKET);
    SSL_CTX_set_session_cache_mode(tls, SSL_SESS_CACHE_OFF);
    /* P2: a bad chain or name fails the handshake, and also a renegotiation of TLS 1.2. */
    SSL_CTX_set_verify(tls, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_cert_store(tls, anchors_new(buf_span(&dialer->own), buf_span(&dialer->roots)));
    buf_free(&dialer->roots);
    return tls;
}

static void start_tls_if_needed(struct dial *dial)
{
    const struct host *host = &dial->route.host;
    dial->phase = dial->route.scheme == SCHEME_HTTPS ? HANDSHAKING : ENDED;
    if (dial->phase == ENDED)
        return;

    SSL *tls = mem_check(SSL_new(tls_context(dial->dialer)));
    struct span alpn = protocol_alpn_list(dial->route.protocol);
    /* P2: the certificate must be for the request's host, whichever address or proxy is dialled. */
    X509_VERIFY_PARAM *wanted = SSL_get0_param(tls);
    X509_VERIFY_PARAM_set_hostflags(wanted, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    bool is_named = host->is_address ? X509_VERIFY_PARAM_set1_ip_asc(wanted, host->name)
                                     : X509_VERIFY_PARAM_set1_host(wanted, host->name, 0) &&
                                           SSL_set_tlsext_host_name(tls, host->name);
    if (!is_named ||
        SSL_set_alpn_protos(tls, (const unsigned char *)alpn.ptr, (unsigned)alpn.len) != 0)
        log_fatal("cannot set up TLS for %s", host->name);
    SSL_set_connect_state(tls);
    transport_start_tls(dial->transport, tls);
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
        company_proxy_send_connect(dial->transport, dial->connect);
        dial->phase = TUNNELLING;
    } else {
        start_tls_if_needed(dial);
    }
}

static void await_handshake(struct dial *dial)
{
    const struct transport *transport = dial->transport;
    const char *name = dial->route.host.name;

    if (transport_handshake(dial->transport)) {
        dial->phase = ENDED;
        return;
    }
    if (!transport->input_broken)
        return;
    long result = SSL_get_verify_result(transport->tls);
    const char *reason = ERR_reason_error_string(transport->tls_error);
    if (result == X509_V_OK) {
        failure_set(&dial->failure, REFUSAL_UPSTREAM_TLS, "the TLS handshake with %s failed: %s",
                    name, reason ? reason : "the connection closed");
        return;
    }
    failure_set(&dial->failure, REFUSAL_UPSTREAM_TLS, "the certificate of %s is not accepted: %s",
                name, X509_verify_cert_error_string(result));
    if (result == X509_V_ERR_HOSTNAME_MISMATCH || result == X509_V_ERR_IP_ADDRESS_MISMATCH)
        failure_hint(&dial->failure, "check the host's name, and any network.pin for it");
    else if (result == X509_V_ERR_CERT_HAS_EXPIRED || result == X509_V_ERR_CERT_NOT_YET_VALID)
        failure_hint(&dial->failure, "check this machine's clock, or have the certificate renewed");
    else
        failure_hint(&dial->failure,
                     "if its CA is your own, list the CA's file under network.trust");
}

static void run(struct task *task)
{
    struct dial *dial = CONTAINER_OF(task, struct dial, task);

    if (dial->phase == RESOLVING)
        await_addresses(dial);
    else if (dial->phase == CONNECTING)
        await_connection(dial);
    if (dial->phase == TUNNELLING &&
        company_proxy_await_tunnel(dial->transport, &dial->route, &dial->failure))
        start_tls_if_needed(dial);
    if (dial->phase == HANDSHAKING)
        await_handshake(dial);

    if (dial->failure.refusal)
        dial->phase = ENDED;
    if (dial->phase == ENDED)
        task_wake(dial->owner);
}

struct dial *dial_start(struct dialer *dialer, const struct route *route,
                        const struct head *connect, struct task *owner)
{
    struct dial *dial = NEW(struct dial);
    task_init(&dial->task, run);
    dial->owner = owner;
    dial->route = *route;
    dial->dialer = dialer;
    dial->connect = connect;
    dial->lookup = lookup_start(dialer->resolver, &route->dial_host, &dial->task);
    return dial;
}

bool dial_collect(struct dial *dial, struct transport **transport, struct failure *failure)
{
    if (dial->phase != ENDED)
        return false;
    if (!dial->failure.refusal) {
        *transport = TAKE(dial->transport); /* P2: no byte of a request is written before this */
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
    transport_free(dial->transport);
    failure_free(&dial->failure);
    mem_free(dial);
}
