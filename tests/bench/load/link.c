/*
 * The client's sockets. A handshake must cost every proxy the same, so anything but TLS 1.3 with
 * one cipher, one group, one P-256 certificate and no session ticket is a failure.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/un.h>
#include <unistd.h>

#include "tests/bench/load/load.h"

#define READ_SIZE (16 * KIB)

static int refuse_ticket(SSL *ssl, SSL_SESSION *session)
{
    (void)ssl;
    (void)session;
    log_fatal("the server sent a session ticket, which the others do not pay for");
}

SSL_CTX *link_context(const char *ca_file, struct span alpn)
{
    SSL_CTX *context = mem_check(SSL_CTX_new(TLS_client_method()));
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_read_ahead(context, 1);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_CLIENT | SSL_SESS_CACHE_NO_INTERNAL);
    SSL_CTX_sess_set_new_cb(context, refuse_ticket);
    require(SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) &&
                SSL_CTX_set_ciphersuites(context, "TLS_AES_256_GCM_SHA384") &&
                SSL_CTX_set1_groups_list(context, "X25519") &&
                SSL_CTX_set1_sigalgs_list(context, "ecdsa_secp256r1_sha256") &&
                SSL_CTX_set_alpn_protos(context, (const void *)alpn.ptr, (unsigned)alpn.len) == 0 &&
                SSL_CTX_load_verify_file(context, ca_file),
            "set TLS up");
    return context;
}

static void watch(struct connection *connection, int fd)
{
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = connection};
    require(fcntl(fd, F_SETFL, O_NONBLOCK) == 0 &&
                epoll_ctl(connection->plan->poller, EPOLL_CTL_ADD, fd, &event) == 0,
            "watch a connection");
}

static int dial(int port)
{
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)port),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    struct timeval timeout = {.tv_sec = TIMEOUT_SECONDS};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    require(fd >= 0 && setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) == 0 &&
                setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) == 0 &&
                connect(fd, (struct sockaddr *)&address, sizeof address) == 0,
            "connect");
    return fd;
}

static void open_tunnel(struct link *link, struct span head)
{
    link_send(link, head);
    while (!span_ends_with(buf_span(&link->in), END_OF_HEAD))
        require(link_fill(link), "wait any longer for the answer to CONNECT");
    if (!span_starts_with(buf_span(&link->in), SPAN("HTTP/1.1 200 ")))
        log_fatal("CONNECT is refused: %.*s", SPAN_ARGS(buf_span(&link->in)));
    buf_clear(&link->in);
}

void link_open(struct connection *connection)
{
    const struct route *route = connection->route;
    struct link *link = &connection->link;
    link->fd = dial(connection->plan->port);
    if (*route->connect_head)
        open_tunnel(link, span_of(route->connect_head));

    link->ssl = mem_check(SSL_new(connection->plan->tls));
    require(SSL_set_fd(link->ssl, link->fd) && SSL_set_tlsext_host_name(link->ssl, route->host) &&
                SSL_set1_host(link->ssl, route->host) && SSL_connect(link->ssl) == 1,
            "finish the handshake");
    require(sk_X509_num(SSL_get_peer_cert_chain(link->ssl)) == 1, "accept a longer chain");
    watch(connection, link->fd);
}

void link_open_mint(struct connection *connection)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct span path = span_of(connection->plan->mint_socket);
    require(path.len < sizeof address.sun_path, "use so long a path for a socket");
    memcpy(address.sun_path, path.ptr, path.len);
    int fd = connection->mint_link.fd = socket(AF_UNIX, SOCK_STREAM, 0);
    require(fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof address) == 0,
            "reach the session's socket");
    watch(connection, fd);
}

void link_close(struct link *link)
{
    if (link->ssl)
        SSL_shutdown(link->ssl);
    SSL_free(link->ssl);
    if (link->fd)
        close(link->fd);
    buf_free(&link->in);
    *link = (struct link){0};
}

/* Requests are small and few at once, so the socket always has room. */
void link_send(struct link *link, struct span bytes)
{
    ssize_t sent = link->ssl ? SSL_write(link->ssl, bytes.ptr, (int)bytes.len)
                             : write(link->fd, bytes.ptr, bytes.len);
    require(sent == (ssize_t)bytes.len, "send a request");
}

bool link_fill(struct link *link)
{
    char *room = buf_reserve(&link->in, READ_SIZE);
    ssize_t got =
        link->ssl ? SSL_read(link->ssl, room, READ_SIZE) : read(link->fd, room, READ_SIZE);
    if (got > 0)
        buf_commit(&link->in, (size_t)got);
    else if (link->ssl)
        require(SSL_get_error(link->ssl, (int)got) == SSL_ERROR_WANT_READ, "read a response");
    else
        require(got < 0 && errno == EAGAIN, "read a response");
    return got > 0;
}
