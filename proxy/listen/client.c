#include "proxy/listen/client.h"

#include <openssl/err.h>
#include <openssl/x509.h>

#include "proxy/codec/client_hello.h"
#include "proxy/codec/protocol.h"
#include "proxy/exchange/api_relay.h"
#include "proxy/exchange/reply.h"
#include "proxy/exchange/validate.h"
#include "proxy/io/broker_rpc.h"
#include "proxy/io/quota.h"
#include "proxy/listen/registry.h"
#include "proxy/listen/tls_server.h"

/* P3: asks the broker whether a client may connect to a host and port, and in which way. */

struct connect_request {
    struct pending_rpc rpc;
    struct task *task;
    struct host host;
    uint16_t port;
    bool is_loopback; /* the broker chooses `host`, which may be none */

    bool is_answered;
    struct failure failure;
    uint64_t session;
    bool is_opaque; /* a tcp:// rule applies */
    X509 *leaf;     /* otherwise, for ending the client's TLS */
};

static void on_answer(struct pending_rpc *rpc, const struct message *answer)
{
    struct connect_request *request = CONTAINER_OF(rpc, struct connect_request, rpc);

    if (answer->type == MESSAGE_OPENED) {
        request->session = answer->opened.session;
        request->is_opaque = answer->opened.opaque;
        struct error ignored;
        if (request->is_loopback &&
            !host_parse(&request->host, answer->opened.loopback_name, &ignored))
            request->host = (struct host){0};
        else if (!request->is_loopback && !request->leaf && !request->is_opaque)
            request->leaf = leaf_cache_add(&request->host, answer->opened.leaf, request->session);
    } else if (answer->type == MESSAGE_REFUSE) {
        failure_adopt(&request->failure, &answer->refuse);
    }
    if (!request->session || (!request->leaf && !request->is_opaque && !request->is_loopback))
        failure_set(&request->failure, REFUSAL_UNAVAILABLE, "no certificate could be made");
    request->is_answered = true;
    rpc_end(rpc);
    task_wake(request->task);
}

/* Wakes `task` when it is answered. `host` is NULL for a connection to a sandbox's loopback. */
static struct connect_request *connect_request_start(const struct caller *caller,
                                                     const struct host *host, uint16_t port,
                                                     struct task *task)
{
    struct connect_request *request = NEW(struct connect_request);
    *request = (struct connect_request){
        {.on_answer = on_answer}, task, .port = port, .is_loopback = !host};
    if (host) {
        request->host = *host;
        request->leaf = leaf_cache_find(host);
    }
    rpc_send(&(struct message){
        .type = MESSAGE_OPEN,
        .open = {rpc_begin(&request->rpc), *caller, span_of(request->host.name), port,
                 request->leaf == NULL, request->is_loopback},
    });
    return request;
}

/* Takes NULL. */
static void connect_request_free(struct connect_request *request)
{
    if (!request)
        return;
    rpc_end(&request->rpc);
    failure_free(&request->failure);
    X509_free(request->leaf);
    mem_free(request);
}

/* The connection. */

/* Closing with unread input would reset the connection, and the last answer could be lost. */
#define LINGER_MS 30000
/* During a drain: how long to linger after the last answer has left. No event tells when it has. */
#define DRAIN_LINGER_MS 1000

enum client_phase {
    SERVING,         /* a codec reads requests */
    AWAITING_BROKER, /* for its verdict on a CONNECT or a captured connection */
    SNIFFING,        /* the tunnel's first bytes will say whether it is TLS */
    HANDSHAKING,
    FLUSHING,  /* the last output is being sent */
    LINGERING, /* input is dropped until the client closes */
    CLOSED
};

struct client_conn {
    struct task task;
    const struct exchange_context *context;
    struct registry_entry registered;
    struct charge charge;
    enum client_phase phase;
    struct ingress ingress;
    struct transport *transport;
    struct codec *codec;
    bool is_reading_head, is_draining, is_delivered;

    struct connect_request
        *connect_request;   /* from asking for a tunnel until its first bytes are understood */
    struct stream *connect; /* the CONNECT that waits for that answer */
};

/* The idle timeout, or once a head has begun, one deadline for all of it, however it trickles. */
static void start_timeout(struct client_conn *client)
{
    bool is_reading_head = buf_len(&client->transport->in) && !transport_unsent(client->transport);
    enum limit limit = is_reading_head ? LIMIT_HEAD_TIMEOUT : LIMIT_IDLE_TIMEOUT;
    if (!client->task.deadline || (is_reading_head && !client->is_reading_head))
        task_set_deadline(&client->task, current_limit(limit));
    client->is_reading_head |= is_reading_head;
}

static void stop_timeout(struct client_conn *client)
{
    client->is_reading_head = false;
    task_clear_deadline(&client->task);
}

static void drop_codec(struct client_conn *client)
{
    if (client->codec)
        client->codec->ops->free(client->codec);
    client->codec = NULL;
}

static void serve_with(struct client_conn *client, enum protocol protocol)
{
    connect_request_free(TAKE(client->connect_request));
    client->codec = codec_new(protocol, client->transport, CODEC_SERVER);
    client->codec->session = client->ingress.session;
    client->phase = SERVING;
    stop_timeout(client);
}

static void await_first_bytes(struct client_conn *client)
{
    client->phase = SNIFFING;
    stop_timeout(client);
}

static void ask_broker(struct client_conn *client, const struct caller *caller,
                       const struct host *host, uint16_t port)
{
    client->connect_request = connect_request_start(caller, host, port, &client->task);
    client->phase = AWAITING_BROKER;
}

static void ask_broker_for_capture(struct client_conn *client)
{
    const struct ingress *ingress = &client->ingress;
    ask_broker(client, &(struct caller){.session = ingress->session}, &ingress->host,
               ingress->port);
}

static void dispatch(struct client_conn *client, struct stream *stream, const struct part *first)
{
    struct request request;
    struct failure failure = {0};

    request_validate(&request, first, &client->ingress, &failure);
    if (client->codec->stream_count > 1 && !registry_has_room(client->registered.session)) {
        failure_set(&failure, REFUSAL_RATE_LIMITED, "the session has too many open requests");
        failure_hint(&failure, "finish some, or raise limits.connections and `ulimit -Hn`");
    }
    registry_count_streams(&client->registered, client->codec->stream_count);
    if (!failure.refusal && request.is_api_call) {
        api_relay_start(stream, &request);
    } else if (!failure.refusal && request.is_connect) {
        client->connect = stream;
        ask_broker(client, &request.caller, &request.target.host, request.target.port);
        head_free(request.head);
    } else {
        exchange_start(client->context, stream, &request, &failure);
    }
}

static void refuse_connect(struct client_conn *client)
{
    if (client->connect)
        reply_refusal(client->connect, NULL, &client->connect_request->failure);
    client->phase = client->connect ? SERVING : CLOSED;
    stream_close(TAKE(client->connect));
    connect_request_free(TAKE(client->connect_request));
}

/* An opaque tunnel is one exchange, whose response head is the answer to CONNECT. */
static void start_opaque(struct client_conn *client)
{
    struct request request;
    struct part first;

    client->ingress.scheme = SCHEME_TCP;
    if (!client->connect) {
        serve_with(client, PROTOCOL_RAW);
        client->connect = client->codec->ops->accept(client->codec, &first);
    }
    connect_request_free(TAKE(client->connect_request));
    client->phase = SERVING;
    /* Even if the tunnel is refused, no HTTP request may follow on this connection. */
    client->codec->state = MAX(client->codec->state, CODEC_CLOSING);
    request_for_tunnel(&request, &client->ingress);
    exchange_start(client->context, TAKE(client->connect), &request, &(struct failure){0});
}

static void await_broker(struct client_conn *client)
{
    struct connect_request *connect_request = client->connect_request;
    struct ingress *ingress = &client->ingress;

    if (registry_is_draining())
        failure_set(&connect_request->failure, REFUSAL_UNAVAILABLE, "Postern is stopping");
    else if (client->registered.session_has_ended)
        failure_set(&connect_request->failure, REFUSAL_SESSION_REQUIRED, "the session has ended");
    else if (client->registered.must_close)
        failure_set(&connect_request->failure, REFUSAL_RATE_LIMITED,
                    "this connection was closed because the session reached limits.connections or "
                    "limits.memory");
    else if (!connect_request->is_answered)
        return;
    if (connect_request->session != ingress->session &&
        registry_count(connect_request->session) >= current_limit(LIMIT_CONNECTIONS))
        failure_set(&connect_request->failure, REFUSAL_RATE_LIMITED,
                    "the session has as many connections as limits.connections allows");
    if (connect_request->failure.refusal) {
        refuse_connect(client);
        return;
    }
    registry_remove(&client->registered);
    registry_add(&client->registered, connect_request->session);
    ingress->session = connect_request->session;
    if (connect_request->is_loopback && !connect_request->is_opaque) {
        ingress->loopback_name = connect_request->host;
        connect_request_free(TAKE(client->connect_request));
        await_first_bytes(client);
        return;
    }
    ingress->kind = INGRESS_TUNNEL;
    ingress->host = connect_request->host;
    ingress->port = connect_request->port;

    if (connect_request->is_opaque) {
        start_opaque(client);
        return;
    }
    if (client->connect)
        stream_write_status(client->connect, 200);
    stream_close(TAKE(client->connect));
    drop_codec(client);
    await_first_bytes(client);
}

/* Plain HTTP on the shared port counts against a session once the broker has said whose it is. */
static void assign_session(struct client_conn *client)
{
    uint64_t session = client->ingress.leased_to;
    if (client->registered.session || !session || client->codec->stream_count)
        return;
    if (!registry_has_room(session))
        client->codec->ops->stop(client->codec);
    registry_remove(&client->registered);
    registry_add(&client->registered, session);
}

static void serve(struct client_conn *client)
{
    struct codec *codec = client->codec;
    struct stream *stream;
    struct part first;

    codec->ops->pump(codec);
    assign_session(client);
    registry_count_streams(&client->registered, codec->stream_count);
    /* The pump above has sent the last refusals. Breaking the output ends the open exchanges. */
    if (client->registered.must_close && !client->transport->output_broken) {
        client->transport->output_broken = true;
        codec->ops->pump(codec);
    }
    while (client->phase == SERVING && (stream = codec->ops->accept(codec, &first))) {
        stop_timeout(client);
        dispatch(client, stream, &first);
    }
    if (registry_is_draining() && !client->is_draining) {
        client->is_draining = true;
        codec->ops->drain(codec);
    }
    if (codec->stream_count)
        return;
    if (codec->state == CODEC_OPEN && !task_is_late(&client->task)) {
        start_timeout(client);
        return;
    }
    codec->ops->stop(codec);
    client->phase = FLUSHING;
    task_set_deadline(&client->task, codec->state == CODEC_ABORTED
                                         ? LINGER_MS
                                         : current_limit(LIMIT_IDLE_TIMEOUT));
}

static void start_tls(struct client_conn *client)
{
    SSL *tls = tls_server_new(client->connect_request->leaf, &client->ingress.host);
    transport_start_tls(client->transport, tls);
    client->ingress.scheme = SCHEME_HTTPS;
    client->phase = HANDSHAKING;
    task_set_deadline(&client->task, current_limit(LIMIT_HEAD_TIMEOUT));
}

/* A tunnel holds TLS or plain HTTP. A captured one may also have yet to name its host. */
static void sniff(struct client_conn *client)
{
    struct transport *transport = client->transport;
    struct host named;

    transport_flush(transport);
    transport_fill(transport);
    enum hello hello = hello_read(buf_span(&transport->in), &named);
    enum protocol plain = protocol_sniff(buf_span(&transport->in));

    if (hello == HELLO_INCOMPLETE || (hello == HELLO_NOT_TLS && plain == PROTOCOL_ANY)) {
        if (transport->input_ended || transport->input_broken || task_is_late(&client->task))
            client->phase = CLOSED;
        start_timeout(client);
    } else if (hello == HELLO_NOT_TLS) {
        client->ingress.scheme = SCHEME_HTTP;
        serve_with(client, plain);
    } else if (client->ingress.kind == INGRESS_TUNNEL) {
        start_tls(client);
    } else {
        if (hello == HELLO_NAMED)
            client->ingress.host = named;
        ask_broker_for_capture(client);
    }
}

/* A client that distrusts the CA is common, and sends no request that the audit log could show. */
static void record_failed_handshake(struct client_conn *client)
{
    const char *reason = ERR_reason_error_string(client->transport->tls_error);
    struct failure failure = {0};
    struct request request;

    if (tls_server_saw_other_name(client->transport->tls))
        failure_set(&failure, REFUSAL_HOST_MISMATCH, "the TLS hello names another host");
    failure_set(&failure, REFUSAL_BAD_REQUEST, "the client's TLS handshake failed: %s",
                reason ? reason : "unknown cause");
    request_for_tunnel(&request, &client->ingress);
    struct message message = request_to_message(&request, &failure);
    message.authorize.id = rpc_unused_id();
    rpc_send(&message);
    head_free(request.head);
    failure_free(&failure);
}

static void await_handshake(struct client_conn *client)
{
    if (transport_handshake(client->transport)) {
        serve_with(client, protocol_from_alpn(client->transport->tls));
    } else if (client->transport->input_broken || task_is_late(&client->task)) {
        if (client->transport->tls_error)
            record_failed_handshake(client);
        client->phase = CLOSED;
    }
}

/* The output is sent in both cases, but an aborted connection gets no TLS close_notify. */
static void flush(struct client_conn *client)
{
    struct transport *transport = client->transport;
    if (client->codec->state == CODEC_ABORTED) {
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

static void linger(struct client_conn *client)
{
    struct transport *transport = client->transport;
    do {
        buf_consume(&transport->in, buf_len(&transport->in));
    } while (transport_fill(transport));
    if (registry_is_draining() && !client->is_delivered) {
        client->is_delivered = transport_is_delivered(transport);
        task_set_deadline(&client->task, DRAIN_LINGER_MS);
    }
    if (transport->input_ended || transport->input_broken || task_is_late(&client->task))
        client->phase = CLOSED;
}

static void count_memory(struct client_conn *client)
{
    uint64_t session = client->registered.session ?: client->ingress.leased_to;
    size_t held = transport_memory(client->transport) + (client->codec ? client->codec->memory : 0);
    if (memory_charge(&client->charge, session, held) && memory_is_far_over(session)) {
        client->registered.must_close = true;
        task_wake(&client->task);
    }
}

static void free_client(struct client_conn *client)
{
    if (client->registered.must_close && transport_unsent(client->transport))
        transport_reset_on_close(client->transport);
    registry_remove(&client->registered);
    memory_release(&client->charge);
    drop_codec(client);
    connect_request_free(client->connect_request);
    transport_free(client->transport);
    task_end(&client->task);
    mem_free(client);
}

static void run(struct task *task)
{
    static void (*const steps[])(struct client_conn *) = {
        [SERVING] = serve,  [AWAITING_BROKER] = await_broker, [SNIFFING] = sniff,
        [FLUSHING] = flush, [HANDSHAKING] = await_handshake,  [LINGERING] = linger,
    };
    struct client_conn *client = CONTAINER_OF(task, struct client_conn, task);

    if (registry_is_draining() && (client->phase == SNIFFING || client->phase == HANDSHAKING))
        client->phase = CLOSED;
    for (enum client_phase done = CLOSED; client->phase != done && client->phase != CLOSED;) {
        done = client->phase;
        steps[done](client);
    }
    count_memory(client);
    bool has_streams = client->codec && client->codec->stream_count;
    if (client->phase == CLOSED || (client->registered.must_close && !has_streams))
        free_client(client);
}

void client_start(const struct exchange_context *context, int fd, const struct ingress *ingress)
{
    struct client_conn *client = NEW(struct client_conn);
    task_init(&client->task, run);
    client->context = context;
    client->ingress = *ingress;
    client->transport = transport_new(fd, &client->task);
    client->transport->is_from_agent = true;
    client->registered.task = &client->task;
    registry_add(&client->registered, ingress->session);

    if (ingress->kind == INGRESS_TUNNEL)
        ask_broker_for_capture(client);
    else if (ingress->kind == INGRESS_CAPTURED && host_is_loopback_name(&ingress->host))
        ask_broker(client, &(struct caller){.session = ingress->session}, NULL, ingress->port);
    else if (ingress->kind == INGRESS_CAPTURED)
        await_first_bytes(client);
    else
        serve_with(client, PROTOCOL_HTTP1);
    task_wake(&client->task);
}
