/* What nghttp2 has read. These callbacks only note things on lanes and wake their users. */
#include "common/clock.h"
#include "proxy/codec/http2_stream.h"
#include "proxy/io/current_limits.h"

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

static struct lane *lane_of(nghttp2_session *session, int32_t id)
{
    return nghttp2_session_get_stream_user_data(session, id);
}

static int calm_down(struct http2 *link)
{
    nghttp2_session_terminate_session(link->session, NGHTTP2_ENHANCE_YOUR_CALM);
    return NGHTTP2_ERR_CALLBACK_FAILURE;
}

static void fail_lane(struct lane *lane, enum refusal refusal, const char *why)
{
    if (lane->link->codec.side == CODEC_ASKS)
        refusal = REFUSAL_UPSTREAM_FAILED;
    if (lane->in.error.kind == PART_NONE)
        lane->in.error = part_error(refusal, why);
}

static int on_begin_frame(nghttp2_session *session, const nghttp2_frame_hd *header, void *context)
{
    (void)session;
    struct http2 *link = context;
    link->continuations = header->type == NGHTTP2_CONTINUATION ? link->continuations + 1 : 0;
    if (link->continuations > current_limit(LIMIT_HEAD_SIZE) / FRAME_SIZE + SPARE_CONTINUATIONS)
        return calm_down(link);
    return 0;
}

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    struct lane *lane = lane_of(session, frame->hd.stream_id);
    if (frame->hd.type != NGHTTP2_HEADERS)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    if (!lane && frame->headers.cat == NGHTTP2_HCAT_REQUEST) {
        lane = lane_new(context);
        lane->id = frame->hd.stream_id;
        nghttp2_session_set_stream_user_data(session, lane->id, lane);
    }
    if (lane) {
        head_free(lane->in.draft);
        lane->in.draft = head_new();
        lane->in.draft_size = 0;
    }
    return 0;
}

static int on_field(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                    size_t name_len, const uint8_t *value, size_t value_len, uint8_t flags,
                    void *context)
{
    (void)flags;
    struct lane *lane = lane_of(session, frame->hd.stream_id);
    if (!lane || !lane->in.draft)
        return 0;

    lane->in.draft_size += name_len + value_len + FIELD_OVERHEAD;
    if (lane->in.draft_size > OVERSIZE_FACTOR * current_limit(LIMIT_HEAD_SIZE))
        return calm_down(context);
    if (lane->in.draft_size > current_limit(LIMIT_HEAD_SIZE) ||
        lane->in.draft->field_count >= HEAD_FIELDS_MAX)
        fail_lane(lane, REFUSAL_HEAD_TOO_LARGE, "the head is larger than limits.head_size");
    else if (!http2_read_field(lane->in.draft, span_make(name, name_len),
                               span_make(value, value_len)))
        fail_lane(lane, REFUSAL_BAD_REQUEST, "a header is malformed");
    return 0;
}

static void settle_head(struct lane *lane, struct head *head, bool is_end)
{
    bool is_bodiless = head->status == 204 || head->status == 304 ||
                       (head->status && lane->out.is_head_request) || head_is_interim(head);
    head->has_body = !is_end && !is_bodiless;
    if (head->status == 204 || head_is_interim(head))
        head->length = HEAD_NO_LENGTH;
    if (head->status)
        head->reason = head_copy_bytes(head, span_of(head_reason(head->status)));
    else
        http2_join_cookies(head);
    lane->in.is_unsized_upload = !head->status && head->length == HEAD_NO_LENGTH;
    lane->in.has_final_head = !head_is_interim(head);
}

static void finish_block(struct lane *lane, bool is_end)
{
    struct inbound *in = &lane->in;
    struct head *head = TAKE(in->draft);

    /* Interim heads are only advice, and no window holds them back. */
    if (!head || in->error.kind != PART_NONE ||
        (head_is_interim(head) && in->head_count >= UNREAD_HEADS_MAX)) {
        head_free(head);
    } else if (in->has_final_head) {
        in->trailers = head;
    } else {
        settle_head(lane, head, is_end);
        *APPEND(in->heads, in->head_count) = (struct part){.kind = PART_HEAD, .head = head};
    }
}

static void announce(struct lane *lane)
{
    lane->is_arrival = true;
    TAILQ_INSERT_TAIL(&lane->link->arrivals, lane, in_arrivals);
}

/* nghttp2 resets the stream itself. A request is still announced, so that it is recorded. */
static int on_invalid_frame(nghttp2_session *session, const nghttp2_frame *frame, int error,
                            void *context)
{
    (void)error, (void)context;
    struct lane *lane = lane_of(session, frame->hd.stream_id);
    if (!lane || frame->hd.type != NGHTTP2_HEADERS)
        return 0;
    head_free(TAKE(lane->in.draft));
    fail_lane(lane, REFUSAL_BAD_REQUEST, "the message breaks the rules of HTTP/2");
    if (frame->headers.cat == NGHTTP2_HCAT_REQUEST && !lane->is_arrival)
        announce(lane);
    return 0;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    struct http2 *link = context;
    struct lane *lane = lane_of(session, frame->hd.stream_id);
    bool is_end = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;

    if (frame->hd.type == NGHTTP2_GOAWAY && link->codec.side == CODEC_ASKS) {
        link->codec.state = MAX(link->codec.state, CODEC_DONE);
        link->codec.requires_http1 |= frame->goaway.error_code == NGHTTP2_HTTP_1_1_REQUIRED;
    }
    if (!lane || (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA))
        return 0;

    if (frame->hd.type == NGHTTP2_HEADERS) {
        finish_block(lane, is_end);
        link->is_reused = true;
        if (frame->headers.cat == NGHTTP2_HCAT_REQUEST)
            announce(lane);
    }
    lane->in.has_end |= is_end;
    task_wake(lane->stream.user);
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *bytes,
                   size_t len, void *context)
{
    (void)flags, (void)context;
    struct lane *lane = lane_of(session, id);

    /* Only each stream's own window holds its sender back, so a stalled one stalls no other. */
    nghttp2_session_consume_connection(session, len);
    if (lane && (lane->is_attached || lane->is_arrival) && lane->in.error.kind == PART_NONE) {
        buf_add(&lane->in.data, span_make(bytes, len));
        task_wake(lane->stream.user);
    } else {
        /* The rest of a request that has its answer is dropped, as in a lingering close. */
        nghttp2_session_consume_stream(session, id, len);
    }
    return 0;
}

/* A reset frees a client's slot at once, so resets could cause work without bound. */
static bool may_reset(struct http2 *link)
{
    int64_t now = clock_steady();
    link->resets_paid_until = MAX(link->resets_paid_until, now) + RESET_INTERVAL_MS;
    return link->resets_paid_until - now <= (int64_t)RESET_BURST * RESET_INTERVAL_MS;
}

static int on_close(nghttp2_session *session, int32_t id, uint32_t code, void *context)
{
    struct http2 *link = context;
    struct lane *lane = lane_of(session, id);
    if (!lane)
        return 0;

    bool is_clients_doing =
        link->codec.side == CODEC_SERVES && !lane->out.is_reset && !lane->out.has_end;
    bool is_for_http1 = link->codec.side == CODEC_ASKS && code == NGHTTP2_HTTP_1_1_REQUIRED;
    link->codec.requires_http1 |= is_for_http1;
    /* RFC 9113 8.7. nghttp2 gives REFUSED_STREAM to streams beyond a GOAWAY too. */
    if ((code == NGHTTP2_REFUSED_STREAM || is_for_http1) && !lane->in.has_final_head)
        lane->stream.loss = STREAM_UNTOUCHED;
    if (code == NGHTTP2_PROTOCOL_ERROR && !lane->in.has_end)
        fail_lane(lane, REFUSAL_BAD_REQUEST, "the message breaks the rules of HTTP/2");
    lane_end(lane, "the stream was reset");
    if (is_clients_doing && !may_reset(link))
        nghttp2_session_terminate_session(session, NGHTTP2_ENHANCE_YOUR_CALM);
    return 0;
}

/* A head that can never be sent would leave the peer waiting. */
static int on_not_sent(nghttp2_session *session, const nghttp2_frame *frame, int error,
                       void *context)
{
    (void)error;
    const struct http2 *link = context;
    struct lane *lane = lane_of(session, frame->hd.stream_id);
    if (lane && frame->hd.type == NGHTTP2_HEADERS &&
        (link->codec.side == CODEC_SERVES || frame->headers.cat != NGHTTP2_HCAT_REQUEST))
        lane_reset(lane, NGHTTP2_INTERNAL_ERROR);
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
