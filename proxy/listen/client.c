#include "proxy/listen/client.h"

#include <openssl/err.h>

#include "proxy/codec/client_hello.h"
#include "proxy/codec/codec.h"
#include "proxy/exchange/api_relay.h"
#include "proxy/exchange/exchange.h"
#include "proxy/exchange/reply.h"
#include "proxy/io/current_limits.h"
#include "proxy/io/memory_quota.h"
#include "proxy/listen/connect_request.h"
#include "proxy/listen/leaf_cache.h"
#include "proxy/listen/listener.h"
#include "proxy/listen/registry.h"

/* Closing with unread input would reset the connection, and the last answer could be lost. */
#define LINGER_MS 30000
/* A drain waits only for this long after that answer has left, which no event tells. */
#define DRAIN_LINGER_MS 1000

enum phase {
    SERVING,
    OPENING,
    SNIFFING,
    SHAKING_HANDS,
    FLUSHING,
    LINGERING,
    CLOSED
};

struct client {
    struct task task;
    struct member member;
    struct charge charge;
    enum phase phase;
    struct entry entry;
    struct transport *transport;
    struct codec *codec;
    bool is_reading_head, is_winding_down, is_delivered;

    struct opening *opening; /* from asking for a tunnel until its first bytes are understood */
    struct stream *connect;  /* the CONNECT that waits for that answer */
};

/* Idle, or for a head: one that has begun has one deadline, however slowly its bytes come. */
static void start_timeout(struct client *client)
{
    bool is_reading_head = buf_len(&client->transport->in) && !transport_unsent(client->transport);
    enum limit limit = is_reading_head ? LIMIT_HEAD_TIMEOUT : LIMIT_IDLE_TIMEOUT;
    if (!client->task.deadline || (is_reading_head && !client->is_reading_head))
        task_set_deadline(&client->task, current_limit(limit));
    client->is_reading_head |= is_reading_head;
}

static void stop_timeout(struct client *client)
{
    client->is_reading_head = false;
    task_clear_deadline(&client->task);
}

static void drop_codec(struct client *client)
{
    if (client->codec)
        client->codec->ops->free(client->codec);
    client->codec = NULL;
}

static void serve_with(struct client *client, enum protocol protocol)
{
    opening_free(TAKE(client->opening));
    client->codec = codec_new(protocol, client->transport, CODEC_SERVES);
    client->codec->session = client->entry.session;
    client->phase = SERVING;
    stop_timeout(client);
}

static void await_first_bytes(struct client *client)
{
    client->phase = SNIFFING;
    stop_timeout(client);
}

static void ask_to_open(struct client *client, const struct caller *caller, const struct host *host,
                        uint16_t port)
{
    client->opening = opening_start(caller, host, port, &client->task);
    client->phase = OPENING;
}

static void open_captured(struct client *client)
{
    const struct entry *entry = &client->entry;
    ask_to_open(client, &(struct caller){.session = entry->session}, &entry->host, entry->port);
}

static void dispatch(struct client *client, struct stream *stream, const struct part *first)
{
    struct request request;
    struct failure problem = {0};

    request_read(&request, first, &client->entry, &problem);
    if (client->codec->stream_count > 1 && !door_has_room(client->member.session)) {
        failure_set(&problem, REFUSAL_RATE_LIMITED, "the session has too many open requests");
        failure_hint(&problem, "finish some, or raise limits.connections and `ulimit -Hn`");
    }
    roll_note_streams(&client->member, client->codec->stream_count);
    if (!problem.refusal && request.is_api_call) {
        call_start(stream, &request);
    } else if (!problem.refusal && request.is_connect) {
        client->connect = stream;
        ask_to_open(client, &request.caller, &request.target.host, request.target.port);
        head_free(request.head);
    } else {
        exchange_start(stream, &request, &problem);
    }
}

static void refuse_opening(struct client *client)
{
    if (client->connect)
        reply_refusal(client->connect, NULL, &client->opening->failure);
    client->phase = client->connect ? SERVING : CLOSED;
    stream_close(TAKE(client->connect));
    opening_free(TAKE(client->opening));
}

/* An opaque tunnel is one exchange, whose response head is the answer to CONNECT. */
static void start_opaque(struct client *client)
{
    struct request request;
    struct part first;

    client->entry.scheme = SCHEME_TCP;
    if (!client->connect) {
        serve_with(client, PROTOCOL_RAW);
        client->connect = client->codec->ops->accept(client->codec, &first);
    }
    opening_free(TAKE(client->opening));
    client->phase = SERVING;
    /* Even if it is refused, no HTTP may follow in the tunnel's name. */
    client->codec->state = MAX(client->codec->state, CODEC_DONE);
    request_for_tunnel(&request, &client->entry);
    exchange_start(TAKE(client->connect), &request, &(struct failure){0});
}

static void await_opening(struct client *client)
{
    struct opening *opening = client->opening;
    struct entry *entry = &client->entry;

    if (roll_is_draining())
        failure_set(&opening->failure, REFUSAL_UNAVAILABLE, "Postern is stopping");
    else if (client->member.is_outlived)
        failure_set(&opening->failure, REFUSAL_SESSION_REQUIRED, "the session has ended");
    else if (client->member.is_dismissed)
        failure_set(&opening->failure, REFUSAL_RATE_LIMITED,
                    "the connection has to make way; see limits.connections and limits.memory");
    else if (!opening->is_answered)
        return;
    if (opening->session != entry->session &&
        roll_count(opening->session) >= current_limit(LIMIT_CONNECTIONS))
        failure_set(&opening->failure, REFUSAL_RATE_LIMITED,
                    "the session has as many connections as limits.connections allows");
    if (opening->failure.refusal) {
        refuse_opening(client);
        return;
    }
    roll_leave(&client->member);
    roll_join(&client->member, opening->session);
    entry->session = opening->session;
    entry->kind = ENTRY_TUNNEL;
    entry->host = opening->host;
    entry->port = opening->port;

    if (opening->is_opaque) {
        start_opaque(client);
        return;
    }
    if (client->connect)
        reply_bare(client->connect, 200);
    stream_close(TAKE(client->connect));
    drop_codec(client);
    await_first_bytes(client);
}

/* Plain HTTP on the shared port counts against a session once the broker has said whose it is. */
static void charge_session(struct client *client)
{
    uint64_t session = client->entry.leased_to;
    if (client->member.session || !session || client->codec->stream_count)
        return;
    if (!door_has_room(session))
        client->codec->ops->stop(client->codec);
    roll_leave(&client->member);
    roll_join(&client->member, session);
}

static void serve(struct client *client)
{
    struct codec *codec = client->codec;
    struct stream *stream;
    struct part first;

    codec->ops->pump(codec);
    charge_session(client);
    roll_note_streams(&client->member, codec->stream_count);
    /* The refusals that came with the session's end have gone out; nothing else will. */
    if (client->member.is_dismissed && !client->transport->output_broken) {
        client->transport->output_broken = true;
        codec->ops->pump(codec);
    }
    while (client->phase == SERVING && (stream = codec->ops->accept(codec, &first))) {
        stop_timeout(client);
        dispatch(client, stream, &first);
    }
    if (roll_is_draining() && !client->is_winding_down) {
        client->is_winding_down = true;
        codec->ops->wind_down(codec);
    }
    if (codec->stream_count)
        return;
    if (codec->state == CODEC_OPEN && !task_is_late(&client->task)) {
        start_timeout(client);
        return;
    }
    codec->ops->stop(codec);
    client->phase = FLUSHING;
    task_set_deadline(&client->task,
                      codec->state == CODEC_CUT ? LINGER_MS : current_limit(LIMIT_IDLE_TIMEOUT));
}

static void start_tls(struct client *client)
{
    SSL *tls = leaves_new_server(client->opening->leaf, &client->entry.host);
    transport_start_tls(client->transport, tls);
    client->entry.scheme = SCHEME_HTTPS;
    client->phase = SHAKING_HANDS;
    task_set_deadline(&client->task, current_limit(LIMIT_HEAD_TIMEOUT));
}

/* A tunnel holds TLS or plain HTTP. A captured one may also have yet to name its host. */
static void sniff(struct client *client)
{
    struct transport *transport = client->transport;
    struct host named;

    transport_flush(transport);
    transport_fill(transport);
    enum hello hello = hello_read(buf_span(&transport->in), &named);
    enum protocol plain = codec_sniff(buf_span(&transport->in));

    if (hello == HELLO_INCOMPLETE || (hello == HELLO_NOT_TLS && plain == PROTOCOL_ANY)) {
        if (transport->input_ended || transport->input_broken || task_is_late(&client->task))
            client->phase = CLOSED;
        start_timeout(client);
    } else if (hello == HELLO_NOT_TLS) {
        client->entry.scheme = SCHEME_HTTP;
        serve_with(client, plain);
    } else if (client->entry.kind == ENTRY_TUNNEL) {
        start_tls(client);
    } else {
        if (hello == HELLO_NAMED)
            client->entry.host = named;
        open_captured(client);
    }
}

/* No request will ever say what went wrong here, and a client that distrusts the CA is common. */
static void record_failed_handshake(struct client *client)
{
    const char *reason = ERR_reason_error_string(client->transport->tls_error);
    struct failure problem = {0};
    struct request request;

    if (leaves_was_misnamed(client->transport->tls))
        failure_set(&problem, REFUSAL_HOST_MISMATCH, "the TLS hello names another host");
    failure_set(&problem, REFUSAL_BAD_REQUEST, "the client's TLS handshake failed: %s",
                reason ? reason : "unknown cause");
    request_for_tunnel(&request, &client->entry);
    struct message message = request_question(&request, &problem);
    message.authorize.id = rpc_unused_id();
    rpc_send(&message);
    head_free(request.head);
    failure_free(&problem);
}

static void shake_hands(struct client *client)
{
    if (transport_handshake(client->transport)) {
        serve_with(client, codec_agreed(client->transport->tls));
    } else if (client->transport->input_broken || task_is_late(&client->task)) {
        if (client->transport->tls_error)
            record_failed_handshake(client);
        client->phase = CLOSED;
    }
}

/* What was written goes out either way; only a clean close says so in TLS. */
static void flush(struct client *client)
{
    struct transport *transport = client->transport;
    if (client->codec->state == CODEC_CUT) {
        transport_flush(transport);
        if (transport_unsent(transport) == 0)
            client->phase = CLOSED;
    } else if (transport_shut(transport)) {
        client->phase = LINGERING;
        task_set_deadline(&client->task, LINGER_MS);
    }
    if (task_is_late(&client->task)) {
        transport_reset_on_close(transport);
        client->phase = CLOSED;
    }
}

static void linger(struct client *client)
{
    struct transport *transport = client->transport;
    do {
        buf_consume(&transport->in, buf_len(&transport->in));
    } while (transport_fill(transport));
    if (roll_is_draining() && !client->is_delivered) {
        client->is_delivered = transport_is_delivered(transport);
        task_set_deadline(&client->task, DRAIN_LINGER_MS);
    }
    if (transport->input_ended || transport->input_broken || task_is_late(&client->task))
        client->phase = CLOSED;
}

static void count_memory(struct client *client)
{
    uint64_t session = client->member.session ?: client->entry.leased_to;
    size_t held = transport_held(client->transport) + (client->codec ? client->codec->held : 0);
    if (memory_charge(&client->charge, session, held) && memory_is_far_over(session)) {
        client->member.is_dismissed = true;
        task_wake(&client->task);
    }
}

static void free_client(struct client *client)
{
    if (client->member.is_dismissed && transport_unsent(client->transport))
        transport_reset_on_close(client->transport);
    roll_leave(&client->member);
    memory_release(&client->charge);
    drop_codec(client);
    opening_free(client->opening);
    transport_free(client->transport);
    task_end(&client->task);
    mem_free(client);
}

static void run(struct task *task)
{
    static void (*const steps[])(struct client *) = {
        [SERVING] = serve,  [OPENING] = await_opening,     [SNIFFING] = sniff,
        [FLUSHING] = flush, [SHAKING_HANDS] = shake_hands, [LINGERING] = linger,
    };
    struct client *client = CONTAINER_OF(task, struct client, task);

    if (roll_is_draining() && (client->phase == SNIFFING || client->phase == SHAKING_HANDS))
        client->phase = CLOSED;
    for (enum phase done = CLOSED; client->phase != done && client->phase != CLOSED;) {
        done = client->phase;
        steps[done](client);
    }
    count_memory(client);
    bool has_streams = client->codec && client->codec->stream_count;
    if (client->phase == CLOSED || (client->member.is_dismissed && !has_streams))
        free_client(client);
}

void client_start(int fd, const struct entry *entry)
{
    struct client *client = NEW(struct client);
    task_init(&client->task, run);
    client->entry = *entry;
    client->transport = transport_new(fd, &client->task);
    client->transport->is_agents = true;
    client->member.task = &client->task;
    roll_join(&client->member, entry->session);

    if (entry->kind == ENTRY_TUNNEL)
        open_captured(client);
    else if (entry->kind == ENTRY_CAPTURED)
        await_first_bytes(client);
    else
        serve_with(client, PROTOCOL_HTTP1);
    task_wake(&client->task);
}
