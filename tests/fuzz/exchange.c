/*
 * The whole proxy but for TLS and dialling, with the real broker: one client's connection, the
 * codecs, exchanges, filters and the pool, on socket pairs. Beside all that oracle.h lists, no
 * secret reaches the client, an upstream gets no request without a lease and no secret outside its
 * place, each lease is reported once, no task spins, and every connection is freed.
 *
 * Input: a byte for the cuts, a byte for the way in and the agent, and steps. Each starts with "~~"
 * and a letter:
 *
 *   c, u, v   the client, the last upstream or the one before sends the rest of the step
 *   C, U, V   the client ends its output, or that upstream closes
 *   X         the client closes
 *   h         the broker starts or stops holding back its answers
 *
 * Any other letter is the operator's (instance.h). In what the client sends, "pst_", a symbol of
 * oracle.h and TOKEN_FILLER stand for that token, also in Basic with the user "u", and
 * PASSWORD_FILLER stands for the session's password in Basic.
 */
#include <sys/socket.h>
#include <unistd.h>

#include "common/encode.h"
#include "common/file.h"
#include "proxy/io/broker_rpc.h"
#include "proxy/io/quota.h"
#include "proxy/io/transport.h"
#include "proxy/listen/client.h"
#include "proxy/listen/registry.h"
#include "proxy/listen/tls_server.h"
#include "proxy/scrub/scrub_set.h"
#include "proxy/upstream/pool.h"
#include "tests/fuzz/exchange/parts.h"
#include "tests/fuzz/instance.h"
#include "tests/fuzz/oracle.h"

#define DIVIDER SPAN("~~")
#define PREFERS_HTTP2 4
#define AGENT_SHIFT 6
/* As long as what they stand for, so that lengths and frames stay right. */
#define TOKEN_FILLER "1B2a1B2a1B2a1B2a1B2a1B2a1B2a1B2"
#define PASSWORD_FILLER "PASSWORD-of-the-session-in-sixty-characters-of-base64-------"
/* Far more than the largest body that an input can inflate to needs. */
#define RUNS_MAX 1000000

static struct exchange_context context;
static int client = -1;
static struct buf client_received;
static bool broker_holds;
static size_t runs;

STAND_IN(leaf_cache_find);
STAND_IN(tls_server_new);

X509 *__wrap_leaf_cache_find(const struct host *host)
{
    (void)host;
    return mem_check(X509_new());
}

/* With no certificate, every handshake fails. */
SSL *__wrap_tls_server_new(X509 *leaf, const struct host *host)
{
    (void)leaf, (void)host;
    static SSL_CTX *server;
    server = server ?: mem_check(SSL_CTX_new(TLS_server_method()));
    SSL *tls = mem_check(SSL_new(server));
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

static void do_nothing(evutil_socket_t fd, short what, void *unused)
{
    (void)fd, (void)what, (void)unused;
}

/* Turns the loop until nothing more happens. An event that is always due keeps it from waiting. */
static void run_until_idle(void)
{
    static struct event *nudge;
    nudge = nudge ?: mem_check(event_new(task_loop(), -1, 0, do_nothing, NULL));
    for (bool is_busy = true; is_busy;) {
        size_t before = runs;
        rpc_flush();
        event_active(nudge, EV_TIMEOUT, 0);
        task_turn(count_run);
        is_busy = runs != before;
        rpc_flush();
        is_busy |= !broker_holds && instance_end_turn();
        is_busy = is_busy || drain_socket(client, &client_received) || upstreams_listen();
    }
}

static void send_in_pieces(int fd, struct span bytes, struct cutter *cutter)
{
    while (fd >= 0 && bytes.len) {
        struct span piece = cutter_take(cutter, &bytes);
        if (send(fd, piece.ptr, piece.len, MSG_NOSIGNAL) < 0)
            return;
        run_until_idle();
    }
}

static void replace_all(struct buf *text, struct span filler, struct span real)
{
    CHECK(filler.len == real.len);
    for (size_t at; (at = span_search(buf_span(text), filler)) < buf_len(text);)
        memcpy(buf_bytes(text) + at, real.ptr, real.len);
}

static void fill_in_tokens(struct buf *text)
{
    AUTO_BUF struct buf password = {0};
    base64_encode(&password, span_of(oracle_symbol('p')));
    replace_all(text, SPAN(PASSWORD_FILLER), buf_span(&password));

    for (const char *letter = "aqbsnm"; *letter; letter++) {
        const char *token = oracle_symbol((unsigned)*letter);
        if (!token)
            continue;
        AUTO_FREE char *filler = mem_format("u:pst_%c" TOKEN_FILLER, *letter);
        AUTO_FREE char *real = mem_format("u:%s", token);
        AUTO_BUF struct buf filler_in_basic = {0};
        AUTO_BUF struct buf real_in_basic = {0};
        base64_encode(&filler_in_basic, span_of(filler));
        base64_encode(&real_in_basic, span_of(real));
        replace_all(text, span_of(filler + strlen("u:")), span_of(token));
        replace_all(text, buf_span(&filler_in_basic), buf_span(&real_in_basic));
    }
}

static void send_as_client(struct span bytes, struct cutter *cutter)
{
    AUTO_BUF struct buf text = {0};
    buf_add(&text, bytes);
    fill_in_tokens(&text);
    send_in_pieces(client, buf_span(&text), cutter);
}

static void take_step(struct span step, struct cutter *cutter)
{
    unsigned letter = take_byte(&step);
    if (letter == 'c')
        send_as_client(step, cutter);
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
    else
        instance_operate(letter);
    run_until_idle();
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

static void connect_client(enum ingress_kind kind)
{
    struct ingress ingress = {kind, kind == INGRESS_PROXY ? 0 : oracle_session_number(0),
                              .port = 80};
    struct error err;
    int ends[2];
    CHECK(host_parse(&ingress.host, SPAN("a.test"), &err));
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    client = ends[0];
    client_start(&context, ends[1], &ingress);
}

/* As in proxy/main.c, but with no listener, resolver or roots. */
static bool handle_command(void *unused, const struct message *command, struct error *err)
{
    (void)unused;
    if (message_carries_fd(command->type))
        close(command->fd);
    if (command->type == MESSAGE_CONFIGURE) {
        current_limits_set(&command->configure.limits);
        pool_retire_all(context.pool);
    } else if (command->type == MESSAGE_END) {
        registry_end_session(command->end.session);
        pool_retire_session(context.pool, command->end.session);
    } else if (command->type == MESSAGE_SCRUB_ADD) {
        return scrub_set_add(context.scrub_set, command->scrub.id, command->scrub.value,
                             command->scrub.hosts, err);
    } else if (command->type == MESSAGE_SCRUB_REMOVE) {
        scrub_set_remove(context.scrub_set, command->scrub.id);
    }
    return true;
}

void fuzz(struct span input)
{
    if (!rpc_is_connected()) {
        instance_start(task_loop());
        context = (struct exchange_context){pool_new(NULL), scrub_set_new(), NEW(struct table)};
        rpc_start(instance_attach(), handle_command, NULL);
        rpc_send(&(struct message){MESSAGE_HELLO});
        run_until_idle();
    }
    /* Each piece costs turns of the loop, so most settings make no cuts. */
    unsigned cuts = take_byte(&input);
    struct cutter cutter = ascii_is_digit((char)cuts) ? cutter_of(cuts | 4) : (struct cutter){0};
    unsigned way = take_byte(&input);
    bool knows_secret = client_knows_secret(input);

    runs = 0;
    instance_begin_input(way >> AGENT_SHIFT);
    spy_open(!knows_secret);
    upstreams_open(way & PREFERS_HTTP2);
    connect_client(way % 4);
    while (input.len)
        take_step(take_section(&input, DIVIDER), &cutter);

    broker_holds = false;
    run_until_idle();
    upstreams_check(knows_secret);
    run_until_idle();
    spy_check(buf_span(&client_received));
    buf_free(&client_received);
    file_close(&client);
    /* Behind bytes that are not yet read, a request that waits does not notice the close. */
    for (run_until_idle(); instance_has_approvals(); run_until_idle())
        instance_operate('n');
    CHECK(transport_count() == 0);
    oracle_check_reports();
    instance_end_input();
    run_until_idle();
    /* A message that the broker would not take costs every session its proxy. */
    CHECK(rpc_is_connected());
    instance_check_idle();
}
