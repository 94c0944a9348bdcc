#include "proxy/io/transport.h"

#include <errno.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <openssl/err.h>
#include <sys/socket.h>

#include "common/file.h"
#include "proxy/io/barrier.h"

/* Reads are small until one of them fills its buffer. */
#define RECEIVE_SMALL (8 * KIB)
#define RECEIVE_LARGE (64 * KIB)
#define BACKLOG (64 * KIB)

/*
 * Allocating and wiping buffers for each request would add a tenth to its cost, so a busy transport
 * keeps them. It loses them when it has been unused for one whole TRIM_INTERVAL_MS. If more than
 * BUFFERED_MAX have buffers, the newest lose theirs at once; the same few blocks are then reused
 * while they are still in the CPU's cache.
 */
#define TRIM_INTERVAL_MS 100
#define BUFFERED_MAX 96

static TAILQ_HEAD(transports, transport) buffered = TAILQ_HEAD_INITIALIZER(buffered);
static size_t buffered_count, open_count;
static struct task trimmer;

static void free_empty_buffers(struct transport *transport)
{
    struct buf *all[] = {&transport->in, &transport->out, &transport->tls_in, &transport->tls_out};
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        if (buf_len(all[i]) == 0)
            buf_free(all[i]);
    }
    /* Before 3.0.14, OpenSSL would free a record that it is still reading (CVE-2024-4741). */
    SSL *tls = transport->tls;
    if (tls && !SSL_has_pending(tls) && strcmp(SSL_rstate_string(tls), "RH") == 0)
        (void)SSL_free_buffers(tls);
    TAILQ_REMOVE(&buffered, transport, in_buffered);
    buffered_count--;
    transport->has_buffers = false;
}

/* A task of its own, so that no other task is in the middle of using a buffer. */
static void trim_buffers(struct task *task)
{
    while (buffered_count > BUFFERED_MAX)
        free_empty_buffers(TAILQ_LAST(&buffered, transports));
    if (!task_is_late(task))
        return;
    for (struct transport *each = TAILQ_FIRST(&buffered), *next; each; each = next) {
        next = TAILQ_NEXT(each, in_buffered);
        if (!each->was_used) {
            free_empty_buffers(each);
            each->uses_large_reads = false;
        }
        each->was_used = false;
    }
    task_clear_deadline(task);
    if (buffered_count)
        task_set_deadline(task, TRIM_INTERVAL_MS);
}

static void mark_used(struct transport *transport)
{
    transport->was_used = true;
    if (transport->has_buffers)
        return;
    transport->has_buffers = true;
    TAILQ_INSERT_TAIL(&buffered, transport, in_buffered);
    if (!trimmer.run)
        task_init(&trimmer, trim_buffers);
    if (!trimmer.deadline)
        task_set_deadline(&trimmer, TRIM_INTERVAL_MS);
    if (++buffered_count > BUFFERED_MAX)
        task_wake(&trimmer);
}

/* A socket is read once for each event, so no connection can keep the loop to itself. */
static void on_readable(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct transport *transport = context;

    /* The last event went unused: the owner has no room. This is the back-pressure. */
    if (transport->is_readable) {
        event_del(&transport->on_readable);
        transport->is_watched = false;
    }
    transport->is_readable = true;
    task_wake(transport->task);
}

static void on_writable(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct transport *transport = context;
    transport->is_blocked = false;
    task_wake(transport->task);
}

static void await_readable(struct transport *transport)
{
    transport->is_readable = false;
    if (!transport->is_watched && event_add(&transport->on_readable, NULL) < 0)
        transport->input_broken = true;
    transport->is_watched = true;
}

static void await_writable(struct transport *transport)
{
    transport->is_blocked = event_add(&transport->on_writable, NULL) == 0;
    transport->output_broken |= !transport->is_blocked;
}

struct transport *transport_new(int fd, struct task *task)
{
    struct transport *transport = NEW(struct transport);
    transport->fd = fd;
    transport->task = task;
    event_assign(&transport->on_readable, task_loop(), fd, EV_READ | EV_PERSIST, on_readable,
                 transport);
    event_assign(&transport->on_writable, task_loop(), fd, EV_WRITE, on_writable, transport);
    await_readable(transport);
    open_count++;
    return transport;
}

void transport_free(struct transport *transport)
{
    if (!transport)
        return;
    event_del(&transport->on_readable);
    event_del(&transport->on_writable);
    file_close(&transport->fd);
    SSL_free(TAKE(transport->tls));
    if (transport->has_buffers)
        free_empty_buffers(transport);
    buf_free(&transport->in);
    buf_free(&transport->out);
    buf_free(&transport->tls_in);
    buf_free(&transport->tls_out);
    mem_free(transport);
    open_count--;
}

size_t transport_count(void)
{
    return open_count;
}

void transport_await_connect(struct transport *transport)
{
    await_writable(transport);
}

/* OpenSSL sees only `tls_in` and `tls_out`, so one system call moves many records. */
static int bio_read(BIO *bio, char *out, size_t size, size_t *given)
{
    struct transport *transport = BIO_get_data(bio);
    struct span bytes = span_head(buf_span(&transport->tls_in), size);

    BIO_clear_retry_flags(bio);
    if (bytes.len == 0) {
        BIO_set_retry_read(bio);
        return 0;
    }
    memcpy(out, bytes.ptr, bytes.len);
    buf_consume(&transport->tls_in, bytes.len);
    *given = bytes.len;
    return 1;
}

static int bio_write(BIO *bio, const char *bytes, size_t size, size_t *taken)
{
    struct transport *transport = BIO_get_data(bio);
    buf_add(&transport->tls_out, span_make(bytes, size));
    *taken = size;
    return 1;
}

static long bio_control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

void transport_start_tls(struct transport *transport, SSL *tls)
{
    static BIO_METHOD *method;
    if (!method) {
        method = mem_check(BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "transport"));
        BIO_meth_set_read_ex(method, bio_read);
        BIO_meth_set_write_ex(method, bio_write);
        BIO_meth_set_ctrl(method, bio_control);
    }
    BIO *bio = mem_check(BIO_new(method));
    BIO_set_data(bio, transport);
    BIO_set_init(bio, 1);
    SSL_set_bio(tls, bio, bio);

    transport->tls = tls;
    transport->tls_in = transport->in;
    transport->tls_out = transport->out;
    transport->in = transport->out = (struct buf){0};
}

static bool is_input_over(const struct transport *transport)
{
    return transport->input_ended || transport->input_broken;
}

static bool receive(struct transport *transport, struct buf *into)
{
    if (!transport->is_readable)
        return false;
    mark_used(transport);
    size_t size = transport->uses_large_reads ? RECEIVE_LARGE : RECEIVE_SMALL;
    ssize_t got = recv(transport->fd, buf_reserve(into, size), size, 0);
    /* P1: the bytes may come from a file that was read before it could be hidden. */
    if (got > 0 && transport->is_from_agent && !barrier_pass()) {
        explicit_bzero(buf_reserve(into, size), (size_t)got);
        got = -1;
        errno = ECONNABORTED;
    }
    transport->uses_large_reads |= got == (ssize_t)size;
    if (got > 0 || (got < 0 && (errno == EAGAIN || errno == EINTR))) {
        buf_commit(into, (size_t)MAX(got, 0));
        await_readable(transport);
        return got > 0 || transport->input_broken;
    }
    /* The kernel reports a reset once. If a send got that report, recv shows a plain end. */
    transport->input_broken = got < 0 || transport->output_broken;
    transport->input_ended = !transport->input_broken;
    event_del(&transport->on_readable);
    return true;
}

static void handle_tls_error(struct transport *transport, int result)
{
    int error = SSL_get_error(transport->tls, result);
    if (error == SSL_ERROR_ZERO_RETURN) {
        transport->input_ended = true;
    } else if (error != SSL_ERROR_WANT_READ) {
        transport->tls_error = ERR_peek_error();
        transport->input_broken = true;
        ERR_clear_error();
    }
}

bool transport_handshake(struct transport *transport)
{
    if (buf_len(&transport->tls_in) == 0 && !is_input_over(transport))
        receive(transport, &transport->tls_in);
    mark_used(transport);
    int result = SSL_do_handshake(transport->tls);
    if (result != 1) {
        handle_tls_error(transport, result);
        transport->input_broken |= transport->input_ended;
    }
    transport_flush(transport);
    return result == 1;
}

bool transport_fill(struct transport *transport)
{
    if (is_input_over(transport))
        return false;
    if (!transport->tls)
        return receive(transport, &transport->in);

    while (!is_input_over(transport)) {
        if (buf_len(&transport->tls_in) == 0) {
            if (!receive(transport, &transport->tls_in))
                return false;
            continue;
        }
        mark_used(transport);
        /* With room for a whole record, OpenSSL keeps nothing back. */
        char *room = buf_reserve(&transport->in, SSL3_RT_MAX_PLAIN_LENGTH);
        bool was_in_handshake = SSL_in_init(transport->tls);
        size_t unsent = transport_unsent(transport);
        int got = SSL_read(transport->tls, room, SSL3_RT_MAX_PLAIN_LENGTH);
        /* A renegotiation makes records to send, and when it ends, `out` can be encrypted. */
        if (transport_unsent(transport) > unsent ||
            (was_in_handshake && !SSL_in_init(transport->tls)))
            task_wake(transport->task);
        if (got > 0) {
            buf_commit(&transport->in, (size_t)got);
            return true;
        }
        handle_tls_error(transport, got);
    }
    return true;
}

bool transport_poll_input(struct transport *transport)
{
    transport->is_readable = true;
    transport_fill(transport);
    return buf_len(&transport->in) || is_input_over(transport);
}

const char *transport_error_text(const struct transport *transport)
{
    if (transport->tls && SSL_get_verify_result(transport->tls) != X509_V_OK)
        return "it renegotiated TLS with a certificate that is not accepted";
    return "the connection broke";
}

static void encrypt_output(struct transport *transport)
{
    struct span plain = buf_span(&transport->out);
    /* SSL_write would fail during a renegotiation, which SSL_read completes. */
    if (plain.len == 0 || (SSL_in_init(transport->tls) && !is_input_over(transport)))
        return;
    /* Each record adds a header and a tag. */
    buf_reserve(&transport->tls_out, plain.len + plain.len / 64 + 128);
    if (transport->tls_error || SSL_write(transport->tls, plain.ptr, (int)plain.len) <= 0) {
        transport->output_broken = true;
        ERR_clear_error();
    }
    buf_consume(&transport->out, plain.len);
}

void transport_flush(struct transport *transport)
{
    struct buf *wire = transport->tls ? &transport->tls_out : &transport->out;
    if (transport->is_blocked)
        return;
    if (transport->tls)
        encrypt_output(transport);

    if (buf_len(wire) && !transport->output_broken) {
        mark_used(transport);
        ssize_t sent = send(transport->fd, buf_bytes(wire), buf_len(wire), MSG_NOSIGNAL);
        buf_consume(wire, (size_t)MAX(sent, 0));
        if (sent < 0 && errno != EAGAIN && errno != EINTR)
            transport->output_broken = true;
        else if (buf_len(wire))
            await_writable(transport);
    }
    if (transport->output_broken)
        buf_consume(wire, buf_len(wire));
}

size_t transport_unsent(const struct transport *transport)
{
    return buf_len(&transport->out) + buf_len(&transport->tls_out);
}

bool transport_has_room(const struct transport *transport)
{
    return transport_unsent(transport) < BACKLOG;
}

static void set_reset_on_close(struct transport *transport, bool resets)
{
    struct linger at_once = {.l_onoff = resets, .l_linger = 0};
    if (transport->resets_on_close != resets)
        setsockopt(transport->fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
    transport->resets_on_close = resets;
}

void transport_reset_on_close(struct transport *transport)
{
    set_reset_on_close(transport, true);
}

bool transport_shut(struct transport *transport)
{
    SSL *tls = transport->tls;
    if (tls && !transport->tls_error && !(SSL_get_shutdown(tls) & SSL_SENT_SHUTDOWN)) {
        encrypt_output(transport);
        if (SSL_shutdown(tls) < 0)
            ERR_clear_error();
    }
    transport_flush(transport);
    if (transport_unsent(transport))
        return false;
    /* A broken output has dropped bytes, so its end is not clean. */
    if (!transport->is_shut && !transport->output_broken) {
        shutdown(transport->fd, SHUT_WR);
        set_reset_on_close(transport, false);
    }
    transport->is_shut = true;
    return true;
}

bool transport_is_delivered(const struct transport *transport)
{
    struct tcp_info info = {0};
    socklen_t size = sizeof info;
    /* A Unix socket has no queue on the sender's side. */
    return getsockopt(transport->fd, IPPROTO_TCP, TCP_INFO, &info, &size) < 0 ||
           info.tcpi_notsent_bytes == 0;
}

size_t transport_memory(const struct transport *transport)
{
    const struct buf *all[] = {&transport->in, &transport->out, &transport->tls_in,
                               &transport->tls_out};
    size_t held = 0;
    for (size_t i = 0; i < COUNT_OF(all); i++)
        held += buf_len(all[i]) ? all[i]->dirty : 0;
    return held;
}
