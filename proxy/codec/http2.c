/*
 * The HTTP/2 codec (RFC 9113), on nghttp2, on either side. A stream's window opens only as its
 * data is read, so a slow reader holds back only its own stream.
 */
#include "common/log.h"
#include "proxy/codec/http2_stream.h"
#include "proxy/io/quota.h"

#define CONNECTION_WINDOW (64 * MIB)
/* A peer that causes this many frames and reads none of them is flooding. */
#define QUEUED_FRAMES_MAX 10000
#define WAITING_SIZE_MAX (2 * MIB)

static struct http2 *of_codec(struct codec *codec)
{
    return CONTAINER_OF(codec, struct http2, codec);
}

/* Ends every stream. After this, nghttp2 is called only to free the session. */
static void close_connection(struct http2 *self, enum codec_state state, const char *why)
{
    self->is_closed = true;
    self->codec.state = MAX(self->codec.state, state);
    for (struct http2_stream *stream = LIST_FIRST(&self->streams), *next; stream; stream = next) {
        next = LIST_NEXT(stream, in_conn);
        if (stream->is_open && (self->is_reused || self->codec.requires_http1) &&
            !stream->in.has_final_head)
            stream->base.retry = STREAM_STALE;
        http2_stream_end(stream, why);
    }
}

/* While a client leaves many responses unread, no request is accepted, even if it resets them. */
static bool is_backlogged(const struct http2 *self)
{
    return !self->is_closed &&
           nghttp2_session_get_outbound_queue_size(self->session) > current_limit(LIMIT_STREAMS);
}

/* No other limit covers requests in the accept queue, and HPACK makes large ones cheap to send. */
static bool is_flooded(const struct http2 *self)
{
    const struct http2_stream *stream;
    size_t waiting = 0;
    if (is_backlogged(self)) {
        TAILQ_FOREACH (stream, &self->accept_queue, in_accept_queue)
            waiting += sizeof *stream + stream->in.partial_size + buf_len(&stream->in.data);
    }
    return waiting > WAITING_SIZE_MAX ||
           nghttp2_session_get_outbound_queue_size(self->session) > QUEUED_FRAMES_MAX;
}

/* Returns false if the error ends the connection. */
static bool send_error(struct http2 *self, struct frame_error error)
{
    if (error.stream)
        return nghttp2_submit_rst_stream(self->session, 0, error.stream, error.code) == 0;
    if (error.code)
        nghttp2_session_terminate_session(self->session, error.code);
    return !error.code;
}

static bool receive(struct http2 *self)
{
    struct buf *in = &self->transport->in;
    while (buf_len(in) || transport_fill(self->transport)) {
        struct span bytes = buf_span(in), rest = bytes;
        struct frame_error error = closed_streams_check(&self->closed, &rest);
        bytes.len -= rest.len;
        ssize_t used =
            nghttp2_session_mem_recv(self->session, (const uint8_t *)bytes.ptr, bytes.len);
        buf_consume(in, bytes.len);
        if (used < 0 || !send_error(self, error) || is_flooded(self))
            return false;
    }
    return true;
}

static bool transmit(struct http2 *self)
{
    struct transport *transport = self->transport;
    ssize_t len = 1;

    transport_flush(transport);
    while (len > 0 && transport_has_room(transport)) {
        const uint8_t *bytes;
        len = nghttp2_session_mem_send(self->session, &bytes);
        if (len > 0)
            buf_add(&transport->out, span_make(bytes, (size_t)len));
    }
    transport_flush(transport);
    if (len > 0 && transport_has_room(transport))
        task_wake(transport->task);
    return len >= 0;
}

static void update_can_open(struct http2 *self)
{
    uint32_t most =
        nghttp2_session_get_remote_settings(self->session, NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);
    self->codec.can_open = self->codec.state == CODEC_OPEN &&
                           self->open_count < MIN(most, current_limit(LIMIT_STREAMS)) &&
                           nghttp2_session_check_request_allowed(self->session);
}

static void update_memory(struct http2 *self)
{
    const struct http2_stream *stream;
    self->codec.memory = 0;
    LIST_FOREACH (stream, &self->streams, in_conn) {
        self->codec.memory += sizeof *stream + stream->in.data.dirty + stream->out.data.dirty;
        /* An accepted request's head is its exchange's to count. */
        if (stream->in.partial || stream->in.head_count || stream->in.trailers)
            self->codec.memory += stream->in.partial_size * MAX(stream->in.head_count, 1);
    }
}

/* HTTP/2 has no half-close: a peer that cannot open windows any more has gone. */
static bool is_over(const struct http2 *self)
{
    return self->transport->input_ended || (!nghttp2_session_want_read(self->session) &&
                                            !nghttp2_session_want_write(self->session));
}

static void pump(struct codec *codec)
{
    struct http2 *self = of_codec(codec);
    const struct transport *transport = self->transport;

    if (self->is_closed) {
        transport_flush(self->transport);
        return;
    }
    bool is_valid = receive(self);
    if (!is_valid)
        nghttp2_session_terminate_session(self->session, NGHTTP2_PROTOCOL_ERROR);
    is_valid = transmit(self) && is_valid;

    if (transport->input_broken || (transport->output_broken && codec->side == CODEC_SERVER))
        close_connection(self, CODEC_ABORTED, transport_error_text(transport));
    else if (!is_valid)
        close_connection(self, CODEC_CLOSING, "the peer broke the rules of HTTP/2");
    else if (is_over(self))
        close_connection(self, CODEC_CLOSING, "the connection closed too early");
    update_can_open(self);
    update_memory(self);
}

static struct stream *accept_stream(struct codec *codec, struct part *first)
{
    struct http2 *self = of_codec(codec);
    struct http2_stream *stream = TAILQ_FIRST(&self->accept_queue);
    if (!stream || is_backlogged(self))
        return NULL;

    *first = stream_read(http2_stream_attach(stream));
    stream->out.is_head_request = first->head && head_is_method(first->head, "HEAD");
    return &stream->base;
}

static struct stream *open_stream(struct codec *codec, bool checks_liveness)
{
    struct http2 *self = of_codec(codec);
    if (checks_liveness && self->is_reused && self->open_count == 0 &&
        transport_poll_input(self->transport)) {
        pump(codec);
        task_wake(self->transport->task);
    }
    if (!codec->can_open)
        return NULL;
    struct stream *stream = http2_stream_attach(http2_stream_new(self));
    update_can_open(self);
    return stream;
}

/* RFC 9113 6.8. nghttp2 ignores later streams, and wants no more input once these have ended. */
static void drain(struct codec *codec)
{
    struct http2 *self = of_codec(codec);
    if (self->is_closed)
        return;
    int32_t last = nghttp2_session_get_last_proc_stream_id(self->session);
    if (nghttp2_submit_goaway(self->session, 0, last, NGHTTP2_NO_ERROR, NULL, 0) != 0)
        close_connection(self, CODEC_ABORTED, "the connection was closed");
    task_wake(self->transport->task);
}

static void stop(struct codec *codec)
{
    struct http2 *self = of_codec(codec);
    if (self->is_closed)
        return;
    nghttp2_session_terminate_session(self->session, NGHTTP2_NO_ERROR);
    close_connection(self, transmit(self) ? CODEC_CLOSING : CODEC_ABORTED,
                     "the connection was closed");
}

static void free_codec(struct codec *codec)
{
    struct http2 *self = of_codec(codec);
    close_connection(self, CODEC_ABORTED, "the connection was closed");
    while (!TAILQ_EMPTY(&self->accept_queue))
        stream_close(http2_stream_attach(TAILQ_FIRST(&self->accept_queue)));
    nghttp2_session_del(self->session);
    mem_free(self);
}

static void *allocate(size_t size, void *context)
{
    (void)context;
    return mem_resize(NULL, size);
}

static void *allocate_zeroed(size_t count, size_t size, void *context)
{
    (void)context;
    return mem_array(count, size);
}

static void *resize(void *block, size_t size, void *context)
{
    (void)context;
    return mem_resize(block, size);
}

static void release(void *block, void *context)
{
    (void)context;
    mem_free(block);
}

static void start_session(struct http2 *self)
{
    nghttp2_mem wiping = {NULL, allocate, release, allocate_zeroed, resize};
    bool is_server = self->codec.side == CODEC_SERVER;
    nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, WINDOW_INITIAL},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, (uint32_t)current_limit(LIMIT_HEAD_SIZE)},
        {is_server ? NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS : NGHTTP2_SETTINGS_ENABLE_PUSH,
         is_server ? (uint32_t)current_limit(LIMIT_STREAMS) : 0},
    };
    nghttp2_option *options = NULL;

    nghttp2_option_new(&options);
    nghttp2_option_set_no_auto_window_update(mem_check(options), 1);
    nghttp2_option_set_no_closed_streams(options, 1);
    /* Real servers pad values, and curl lets them. http2_read_field trims them. */
    nghttp2_option_set_no_rfc9113_leading_and_trailing_ws_validation(options, !is_server);
    nghttp2_option_set_max_send_header_block_length(options, 2 * limit_info(LIMIT_HEAD_SIZE)->max);
    int result = (is_server ? nghttp2_session_server_new3 : nghttp2_session_client_new3)(
        &self->session, http2_callbacks(), self, options, &wiping);
    nghttp2_option_del(options);
    if (result != 0 ||
        nghttp2_submit_settings(self->session, 0, settings, COUNT_OF(settings)) != 0 ||
        nghttp2_session_set_local_window_size(self->session, 0, 0, CONNECTION_WINDOW) != 0)
        log_fatal("cannot start an HTTP/2 session");
}

struct codec *http2_new(struct transport *transport, enum codec_side side)
{
    static const struct codec_ops ops = {pump, accept_stream, open_stream, drain, stop, free_codec};
    struct http2 *self = NEW(struct http2);
    self->codec = (struct codec){.ops = &ops, .side = side, .can_open = true};
    self->transport = transport;
    if (side == CODEC_SERVER)
        self->closed = (struct closed_streams){true, NGHTTP2_CLIENT_MAGIC_LEN};
    TAILQ_INIT(&self->accept_queue);
    start_session(self);
    return &self->codec;
}
