/*
 * The whole proxy but for TLS and dialling: one client's connection, the codecs, exchanges, filters
 * and the pool, on socket pairs. The secret never reaches the client, an upstream gets no request
 * without a lease, each lease is reported once, no task spins, and every connection is freed.
 *
 * Input: a byte for the cuts, a byte for the way in, and steps. Each starts with "~~" and a letter:
 *
 *   c, u, v   the client, the last upstream or the one before sends the rest of the step
 *   C, U, V   the client ends its output, or that upstream closes
 *   X         the client closes
 *   h         the broker starts or stops holding back its answers
 *   a, e, r   the broker aborts the last exchange, ends the session, or reloads
 */
#include <sys/socket.h>

#include "common/file.h"
#include "proxy/client/client.h"
#include "proxy/client/leaves.h"
#include "proxy/client/roll.h"
#include "proxy/link.h"
#include "proxy/scrub/secrets.h"
#include "proxy/transport.h"
#include "proxy/upstream/pool.h"
#include "tests/fuzz/exchange/parts.h"

#define DIVIDER SPAN("~~")
#define PREFERS_HTTP2 4
/* Far more than the largest body that an input can inflate to needs. */
#define RUNS_MAX 1000000

static int client = -1;
static struct buf client_heard;
static bool broker_holds;
static size_t runs;

STAND_IN(leaves_find);
STAND_IN(leaves_new_server);

X509 *__wrap_leaves_find(const struct host *host)
{
    (void)host;
    return mem_check(X509_new());
}

/* With no certificate, every handshake fails. */
SSL *__wrap_leaves_new_server(X509 *leaf, const struct host *host)
{
    (void)leaf, (void)host;
    static SSL_CTX *context;
    context = context ?: mem_check(SSL_CTX_new(TLS_server_method()));
    SSL *tls = mem_check(SSL_new(context));
    SSL_set_accept_state(tls);
    return tls;
}

bool drain_socket(int fd, struct buf *into)
{
    static char room[64 * KIB];
    ssize_t got = fd < 0 ? 0 : recv(fd, room, sizeof room, 0);
    buf_add(into, span_make(room, (size_t)MAX(got, 0)));
    return got > 0;
}

static bool count_run(void)
{
    CHECK(++runs < RUNS_MAX);
    return true;
}

static void do_nothing(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what, (void)context;
}

/* Turns the loop until nothing more happens. An event that is always due keeps it from waiting. */
static void settle(void)
{
    static struct event *nudge;
    nudge = nudge ?: mem_check(event_new(task_loop(), -1, 0, do_nothing, NULL));
    for (bool is_busy = true; is_busy;) {
        size_t before = runs;
        link_flush();
        event_active(nudge, EV_TIMEOUT, 0);
        task_turn(count_run);
        is_busy = runs != before;
        is_busy |= !broker_holds && broker_speak();
        is_busy = is_busy || drain_socket(client, &client_heard) || upstreams_listen();
    }
}

static void send_in_pieces(int fd, struct span bytes, struct cutter *cutter)
{
    while (fd >= 0 && bytes.len) {
        struct span piece = cutter_take(cutter, &bytes);
        if (send(fd, piece.ptr, piece.len, MSG_NOSIGNAL) < 0)
            return;
        settle();
    }
}

static void take_step(struct span step, struct cutter *cutter)
{
    unsigned letter = take_byte(&step);
    if (letter == 'c')
        send_in_pieces(client, step, cutter);
    else if (letter == 'u' || letter == 'v')
        send_in_pieces(upstreams_socket(letter - 'u'), step, cutter);
    else if (letter == 'U' || letter == 'V')
        upstreams_close(letter - 'U');
    else if (letter == 'C' && client >= 0)
        shutdown(client, SHUT_WR);
    else if (letter == 'X')
        file_close(&client);
    else if (letter == 'h')
        broker_holds = !broker_holds;
    else if (letter == 'a')
        broker_abort_last();
    else if (letter == 'e')
        roll_dismiss(SESSION);
    else if (letter == 'r')
        pool_retire_all();
    settle();
}

/* A refusal may quote what the client has said itself. */
static bool client_knows_secret(struct span steps)
{
    while (steps.len) {
        struct span step = take_section(&steps, DIVIDER);
        if (take_byte(&step) == 'c' && has_text(step, span_head(SPAN(SECRET), 2)))
            return true;
    }
    return false;
}

static void connect_client(enum entry_kind kind)
{
    struct entry entry = {kind, kind == ENTRY_PROXY ? 0 : SESSION, .port = 80};
    struct error err;
    int ends[2];
    CHECK(host_parse(&entry.host, SPAN("a.test"), &err));
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    client = ends[0];
    client_start(ends[1], &entry);
}

void fuzz(struct span input)
{
    if (!link_is_open()) {
        broker_start();
        secrets_add(1, SPAN(SECRET), SPAN("*"));
    }
    /* Each piece costs turns of the loop, so most settings make no cuts. */
    unsigned cuts = take_byte(&input);
    struct cutter cutter = ascii_is_digit((char)cuts) ? cutter_of(cuts | 4) : (struct cutter){0};
    unsigned way = take_byte(&input);

    runs = 0;
    spy_open(!client_knows_secret(input));
    upstreams_open(way & PREFERS_HTTP2);
    connect_client(way % 4);
    while (input.len)
        take_step(take_section(&input, DIVIDER), &cutter);

    broker_holds = false;
    settle();
    upstreams_check();
    settle();
    spy_check(buf_span(&client_heard));
    buf_free(&client_heard);
    file_close(&client);
    settle();
    CHECK(transport_count() == 0);
    broker_check();
}
