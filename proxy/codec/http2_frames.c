/* nghttp2's callbacks. They only store incoming frames on their streams, and wake the users. */
#include "common/clock.h"
#include "proxy/codec/http2_stream.h"
#include "proxy/io/quota.h"

/* RFC 9113 6.5.2. */
#define FIELD_OVERHEAD 32
#define FRAME_SIZE (16 * KIB)
#define SPARE_CONTINUATIONS 32
#define UNREAD_HEADS_MAX 16
/* A head over the limit is decoded to its end, to keep the connection, unless this far over. */
#define OVERSIZE_FACTOR 8
/* A client may have streams reset this many times at once, and then once in each interval. */
#define RESET_BURST 1000
#define RESET_INTERVAL_MS 30

static struct http2_stream *find_stream(nghttp2_session *session, int32_t id)
{
    return nghttp2_session_get_stream_user_data(session, id);
}

static int stop_flood(struct http2 *conn)
{
    nghttp2_session_terminate_session(conn->session, NGHTTP2_ENHANCE_YOUR_CALM);
    return NGHTTP2_ERR_CALLBACK_FAILURE;
}

static void fail_stream(struct http2_stream *stream, enum refusal refusal, const char *why)
{
    if (stream->conn->codec.side == CODEC_CLIENT)
        refusal = REFUSAL_UPSTREAM_FAILED;
    if (stream->in.error.kind == PART_NONE)
        stream->in.error = part_error(refusal, why);
}

static int on_begin_frame(nghttp2_session *session, const nghttp2_frame_hd *header, void *context)
{
    (void)session;
    struct http2 *conn = context;
    conn->continuations = header->type == NGHTTP2_CONTINUATION ? conn->continuations + 1 : 0;
    if (conn->continuations > current_limit(LIMIT_HEAD_SIZE) / FRAME_SIZE + SPARE_CONTINUATIONS)
        return stop_flood(conn);
    return 0;
}

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    struct http2_stream *stream = find_stream(session, frame->hd.stream_id);
    if (frame->hd.type != NGHTTP2_HEADERS)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    if (!stream && frame->headers.cat == NGHTTP2_HCAT_REQUEST) {
        stream = http2_stream_new(context);
        stream->id = frame->hd.stream_id;
        nghttp2_session_set_stream_user_data(session, stream->id, stream);
    }
    if (stream) {
        head_free(stream->in.partial);
        stream->in.partial = head_new();
        stream->in.partial_size = 0;
    }
    return 0;
}

static int on_field(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                    size_t name_len, const uint8_t *value, size_t value_len, uint8_t flags,
                    void *context)
{
    (void)flags;
    struct http2_stream *stream = find_stream(session, frame->hd.stream_id);
    if (!stream || !stream->in.partial)
        return 0;

    stream->in.partial_size += name_len + value_len + FIELD_OVERHEAD;
    if (stream->in.partial_size > OVERSIZE_FACTOR * current_limit(LIMIT_HEAD_SIZE))
        return stop_flood(context);
    if (stream->in.partial_size > current_limit(LIMIT_HEAD_SIZE) ||
        stream->in.partial->field_count >= HEAD_FIELDS_MAX)
        fail_stream(stream, REFUSAL_HEAD_TOO_LARGE, "the head is larger than limits.head_size");
    else if (!http2_read_field(stream->in.partial, span_make(name, name_len),
                               span_make(value, value_len)))
        fail_stream(stream, REFUSAL_BAD_REQUEST, "a header is malformed");
    return 0;
}

static void complete_head(struct http2_stream *stream, struct head *head, bool is_end)
{
    bool is_bodiless = head->status == 204 || head->status == 304 ||
                       (head->status && stream->out.is_head_request) || head_is_interim(head);
    head->has_body = !is_end && !is_bodiless;
    if (head->status == 204 || head_is_interim(head))
        head->length = HEAD_NO_LENGTH;
    if (head->status)
        head->reason = head_copy_bytes(head, span_of(head_reason(head->status)));
    else
        http2_join_cookies(head);
    stream->in.is_unsized_upload = !head->status && head->length == HEAD_NO_LENGTH;
    stream->in.has_final_head = !head_is_interim(head);
}

static void finish_block(struct http2_stream *stream, bool is_end)
{
    struct http2_inbound *in = &stream->in;
    struct head *head = TAKE(in->partial);

    /* Interim heads are optional and have no flow control, so the excess is dropped. */
    if (!head || in->error.kind != PART_NONE ||
        (head_is_interim(head) && in->head_count >= UNREAD_HEADS_MAX)) {
        head_free(head);
    } else if (in->has_final_head) {
        in->trailers = head;
    } else {
        complete_head(stream, head, is_end);
        *APPEND(in->heads, in->head_count) = (struct part){.kind = PART_HEAD, .head = head};
    }
}

static void queue_request(struct http2_stream *stream)
{
    stream->awaits_accept = true;
    TAILQ_INSERT_TAIL(&stream->conn->accept_queue, stream, in_accept_queue);
}

/* nghttp2 resets the stream itself. A request is still queued, so that it is recorded. */
static int on_invalid_frame(nghttp2_session *session, const nghttp2_frame *frame, int error,
                            void *context)
{
    (void)error, (void)context;
    struct http2_stream *stream = find_stream(session, frame->hd.stream_id);
    if (!stream || frame->hd.type != NGHTTP2_HEADERS)
        return 0;
    head_free(TAKE(stream->in.partial));
    fail_stream(stream, REFUSAL_BAD_REQUEST, "the message breaks the rules of HTTP/2");
    if (frame->headers.cat == NGHTTP2_HCAT_REQUEST && !stream->awaits_accept)
        queue_request(stream);
    return 0;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    struct http2 *conn = context;
    struct http2_stream *stream = find_stream(session, frame->hd.stream_id);
    bool is_end = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;

    if (frame->hd.type == NGHTTP2_GOAWAY && conn->codec.side == CODEC_CLIENT) {
        conn->codec.state = MAX(conn->codec.state, CODEC_CLOSING);
        conn->codec.requires_http1 |= frame->goaway.error_code == NGHTTP2_HTTP_1_1_REQUIRED;
    }
    if (!stream || (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA))
        return 0;

    if (frame->hd.type == NGHTTP2_HEADERS) {
        finish_block(stream, is_end);
        conn->is_reused = true;
        if (frame->headers.cat == NGHTTP2_HCAT_REQUEST)
            queue_request(stream);
    }
    stream->in.has_end |= is_end;
    task_wake(stream->base.user);
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *bytes,
                   size_t len, void *context)
{
    (void)flags, (void)context;
    struct http2_stream *stream = find_stream(session, id);

    /* Only each stream's own window holds its sender back, so a stalled one stalls no other. */
    nghttp2_session_consume_connection(session, len);
    if (stream && (stream->is_attached || stream->awaits_accept) &&
        stream->in.error.kind == PART_NONE) {
        buf_add(&stream->in.data, span_make(bytes, len));
        task_wake(stream->base.user);
    } else {
        /* The rest of a request that has its answer is dropped, as in a lingering close. */
        nghttp2_session_consume_stream(session, id, len);
    }
    return 0;
}

/* A reset frees a client's slot at once, so resets could cause work without bound. */
static bool may_reset(struct http2 *conn)
{
    int64_t now = clock_steady();
    conn->reset_bucket_time = MAX(conn->reset_bucket_time, now) + RESET_INTERVAL_MS;
    return conn->reset_bucket_time - now <= (int64_t)RESET_BURST * RESET_INTERVAL_MS;
}

static int on_close(nghttp2_session *session, int32_t id, uint32_t code, void *context)
{
    struct http2 *conn = context;
    struct http2_stream *stream = find_stream(session, id);
    if (!stream)
        return 0;

    bool is_reset_by_client =
        conn->codec.side == CODEC_SERVER && !stream->out.is_reset && !stream->out.has_end;
    bool is_for_http1 = conn->codec.side == CODEC_CLIENT && code == NGHTTP2_HTTP_1_1_REQUIRED;
    conn->codec.requires_http1 |= is_for_http1;
    /* RFC 9113 8.7. nghttp2 gives REFUSED_STREAM to streams beyond a GOAWAY too. */
    if ((code == NGHTTP2_REFUSED_STREAM || is_for_http1) && !stream->in.has_final_head)
        stream->base.retry = STREAM_UNPROCESSED;
    if (code == NGHTTP2_PROTOCOL_ERROR && !stream->in.has_end)
        fail_stream(stream, REFUSAL_BAD_REQUEST, "the message breaks the rules of HTTP/2");
    http2_stream_end(stream, "the stream was reset");
    if (is_reset_by_client && !may_reset(conn))
        nghttp2_session_terminate_session(session, NGHTTP2_ENHANCE_YOUR_CALM);
    return 0;
}

/* If a head cannot be sent, the stream is reset, or the peer would wait for ever. */
static int on_not_sent(nghttp2_session *session, const nghttp2_frame *frame, int error,
                       void *context)
{
    (void)error;
    const struct http2 *conn = context;
    struct http2_stream *stream = find_stream(session, frame->hd.stream_id);
    if (stream && frame->hd.type == NGHTTP2_HEADERS &&
        (conn->codec.side == CODEC_SERVER || frame->headers.cat != NGHTTP2_HCAT_REQUEST))
        http2_stream_reset(stream, NGHTTP2_INTERNAL_ERROR);
    return 0;
}

const nghttp2_session_callbacks *http2_callbacks(void)
{
    static nghttp2_session_callbacks *all;
    if (all)
        return all;
    nghttp2_session_callbacks_new(&all);
    all = mem_check(all);
    nghttp2_session_callbacks_set_on_begin_frame_callback(all, on_begin_frame);
    nghttp2_session_callbacks_set_on_begin_headers_callback(all, on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(all, on_field);
    nghttp2_session_callbacks_set_on_frame_recv_callback(all, on_frame);
    nghttp2_session_callbacks_set_on_invalid_frame_recv_callback(all, on_invalid_frame);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(all, on_data);
    nghttp2_session_callbacks_set_on_stream_close_callback(all, on_close);
    nghttp2_session_callbacks_set_on_frame_not_send_callback(all, on_not_sent);
    return all;
}
