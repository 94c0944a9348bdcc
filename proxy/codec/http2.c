/* One HTTP/2 connection. */
#include "proxy/codec/http2.h"

#include "common/log.h"
#include "proxy/codec/http2_stream.h"
#include "proxy/io/current_limits.h"

#define CONNECTION_WINDOW (64 * MIB)
/* A peer that causes this many frames and reads none of them is flooding. */
#define QUEUED_FRAMES_MAX 10000
#define WAITING_SIZE_MAX (2 * MIB)

static struct http2 *of_codec(struct codec *codec)
{
    return CONTAINER_OF(codec, struct http2, codec);
}

/* Ends every lane. nghttp2 is asked nothing more after this. */
static void die(struct http2 *self, enum codec_state state, const char *why)
{
    self->is_dead = true;
    self->codec.state = MAX(self->codec.state, state);
    for (struct lane *lane = LIST_FIRST(&self->lanes), *next; lane; lane = next) {
        next = LIST_NEXT(lane, in_link);
        if (lane->is_open && (self->is_reused || self->codec.requires_http1) &&
            !lane->in.has_final_head)
            lane->stream.loss = STREAM_STALE;
        lane_end(lane, why);
    }
}

/* A client that reads no heads gets no more made for it, even if it resets their streams. */
static bool is_backed_up(const struct http2 *self)
{
    return !self->is_dead &&
           nghttp2_session_get_outbound_queue_size(self->session) > current_limit(LIMIT_STREAMS);
}

/* Requests that are not accepted count against no other limit, and HPACK makes them cheap. */
static bool is_flooded(const struct http2 *self)
{
    const struct lane *lane;
    size_t waiting = 0;
    if (is_backed_up(self)) {
        TAILQ_FOREACH (lane, &self->arrivals, in_arrivals)
            waiting += sizeof *lane + lane->in.draft_size + buf_len(&lane->in.data);
    }
    return waiting > WAITING_SIZE_MAX ||
           nghttp2_session_get_outbound_queue_size(self->session) > QUEUED_FRAMES_MAX;
}

/* False if it ends the connection. */
static bool answer_error(struct http2 *self, struct frame_error error)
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
        if (used < 0 || !answer_error(self, error) || is_flooded(self))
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

static void note_room(struct http2 *self)
{
    uint32_t most =
        nghttp2_session_get_remote_settings(self->session, NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);
    self->codec.can_open = self->codec.state == CODEC_OPEN &&
                           self->open_count < MIN(most, current_limit(LIMIT_STREAMS)) &&
                           nghttp2_session_check_request_allowed(self->session);
}

static void note_held(struct http2 *self)
{
    const struct lane *lane;
    self->codec.held = 0;
    LIST_FOREACH (lane, &self->lanes, in_link) {
        self->codec.held += sizeof *lane + lane->in.data.dirty + lane->out.data.dirty;
        /* An accepted request's head is its exchange's to count. */
        if (lane->in.draft || lane->in.head_count || lane->in.trailers)
            self->codec.held += lane->in.draft_size * MAX(lane->in.head_count, 1);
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

    if (self->is_dead) {
        transport_flush(self->transport);
        return;
    }
    bool is_sound = receive(self);
    if (!is_sound)
        nghttp2_session_terminate_session(self->session, NGHTTP2_PROTOCOL_ERROR);
    is_sound = transmit(self) && is_sound;

    if (transport->input_broken || (transport->output_broken && codec->side == CODEC_SERVES))
        die(self, CODEC_CUT, codec_why_broken(transport));
    else if (!is_sound)
        die(self, CODEC_DONE, "the peer broke the rules of HTTP/2");
    else if (is_over(self))
        die(self, CODEC_DONE, "the connection closed too early");
    note_room(self);
    note_held(self);
}

static struct stream *accept_stream(struct codec *codec, struct part *first)
{
    struct http2 *self = of_codec(codec);
    struct lane *lane = TAILQ_FIRST(&self->arrivals);
    if (!lane || is_backed_up(self))
        return NULL;

    struct stream *stream = lane_attach(lane);
    *first = stream_read(stream);
    lane->out.is_head_request = first->head && head_is_method(first->head, "HEAD");
    return stream;
}

static struct stream *open_stream(struct codec *codec, bool must_be_sure)
{
    struct http2 *self = of_codec(codec);
    if (must_be_sure && self->is_reused && self->open_count == 0 &&
        transport_has_news(self->transport)) {
        pump(codec);
        task_wake(self->transport->task);
    }
    if (!codec->can_open)
        return NULL;
    struct stream *stream = lane_attach(lane_new(self));
    note_room(self);
    return stream;
}

/* RFC 9113 6.8. nghttp2 ignores later streams, and wants no more input once these have ended. */
static void wind_down(struct codec *codec)
{
    struct http2 *self = of_codec(codec);
    if (self->is_dead)
        return;
    int32_t last = nghttp2_session_get_last_proc_stream_id(self->session);
    if (nghttp2_submit_goaway(self->session, 0, last, NGHTTP2_NO_ERROR, NULL, 0) != 0)
        die(self, CODEC_CUT, "the connection was closed");
    task_wake(self->transport->task);
}

static void stop(struct codec *codec)
{
    struct http2 *self = of_codec(codec);
    if (self->is_dead)
        return;
    nghttp2_session_terminate_session(self->session, NGHTTP2_NO_ERROR);
    die(self, transmit(self) ? CODEC_DONE : CODEC_CUT, "the connection was closed");
}

static void free_codec(struct codec *codec)
{
    struct http2 *self = of_codec(codec);
    die(self, CODEC_CUT, "the connection was closed");
    while (!TAILQ_EMPTY(&self->arrivals))
        stream_close(lane_attach(TAILQ_FIRST(&self->arrivals)));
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
    bool serves = self->codec.side == CODEC_SERVES;
    nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, WINDOW_FIRST},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, (uint32_t)current_limit(LIMIT_HEAD_SIZE)},
        {serves ? NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS : NGHTTP2_SETTINGS_ENABLE_PUSH,
         serves ? (uint32_t)current_limit(LIMIT_STREAMS) : 0},
    };
    nghttp2_option *options = NULL;

    nghttp2_option_new(&options);
    nghttp2_option_set_no_auto_window_update(mem_check(options), 1);
    nghttp2_option_set_no_closed_streams(options, 1);
    /* Real servers pad values, and curl lets them. http2_read_field trims them. */
    nghttp2_option_set_no_rfc9113_leading_and_trailing_ws_validation(options, !serves);
    nghttp2_option_set_max_send_header_block_length(options, 2 * limit_info(LIMIT_HEAD_SIZE)->most);
    int result = (serves ? nghttp2_session_server_new3 : nghttp2_session_client_new3)(
        &self->session, http2_callbacks(), self, options, &wiping);
    nghttp2_option_del(options);
    if (result != 0 ||
        nghttp2_submit_settings(self->session, 0, settings, COUNT_OF(settings)) != 0 ||
        nghttp2_session_set_local_window_size(self->session, 0, 0, CONNECTION_WINDOW) != 0)
        log_fatal("cannot start an HTTP/2 session");
}

struct codec *http2_new(struct transport *transport, enum codec_side side)
{
    static const struct codec_ops ops = {pump,      accept_stream, open_stream,
                                         wind_down, stop,          free_codec};
    struct http2 *self = NEW(struct http2);
    self->codec = (struct codec){.ops = &ops, .side = side, .can_open = true};
    self->transport = transport;
    if (side == CODEC_SERVES)
        self->closed = (struct closed_streams){true, NGHTTP2_CLIENT_MAGIC_LEN};
    TAILQ_INIT(&self->arrivals);
    start_session(self);
    return &self->codec;
}
