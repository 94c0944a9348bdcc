/* One HTTP/2 stream, as an exchange sees it. */
#include "proxy/codec/http2_stream.h"

#include "proxy/io/memory_quota.h"

#define READ_SIZE (32 * KIB)
#define BACKLOG (32 * KIB)
/* All windows together grow by no more than this, since a stalled stream holds a whole one. */
#define GROWTH_MAX (256 * MIB)
/* And a session's by this part of its share of memory: a buffer can take twice its contents. */
#define GROWTH_PARTS 4

static struct shares growth;

static struct lane *of_stream(const struct stream *stream)
{
    return CONTAINER_OF(stream, struct lane, stream);
}

static bool serves(const struct lane *lane)
{
    return lane->link->codec.side == CODEC_SERVES;
}

static void free_if_unused(struct lane *lane)
{
    bool awaits_record = lane->is_arrival && lane->in.error.refusal == REFUSAL_BAD_REQUEST;
    if (lane->is_attached || lane->is_open || awaits_record)
        return;
    shares_set(&growth, &lane->in.growth, 0, 0);
    if (lane->is_arrival)
        TAILQ_REMOVE(&lane->link->arrivals, lane, in_arrivals);
    LIST_REMOVE(lane, in_link);
    while (lane->in.heads_read < lane->in.head_count)
        head_free(lane->in.heads[lane->in.heads_read++].head);
    mem_free(lane->in.heads);
    head_free(lane->in.draft);
    head_free(lane->in.trailers);
    head_free(lane->out.trailers);
    buf_free(&lane->in.data);
    buf_free(&lane->out.data);
    mem_free(lane);
}

/* No session takes more growth than it leaves. */
static bool may_grow(uint64_t session, size_t count)
{
    size_t after = shares_of(&growth, session) + count;
    return after <= memory_share() / GROWTH_PARTS && after + growth.total + count <= GROWTH_MAX;
}

/*
 * If a window closes within the last 2 KiB of an upload of unknown length, curl 7.88 asks git for
 * more after the end, and git waits for ever. git sends such a body from 1 MiB on, so the window
 * is opened fully before that, as soon as the upstream has shown that it reads.
 */
static bool needs_widest_window(const struct inbound *in)
{
    return in->is_unsized_upload && in->read_since_growth >= 2 * WINDOW_FIRST;
}

/* A reader that leaves data waiting would gain nothing by more. */
static bool keeps_up(const struct inbound *in)
{
    return in->read_since_growth >= 8 * in->window && buf_len(&in->data) == 0;
}

static void grow_window(struct lane *lane)
{
    struct inbound *in = &lane->in;
    uint64_t session = lane->link->codec.session;
    if (in->window == WINDOW_MOST)
        return;
    if (needs_widest_window(in) && may_grow(session, WINDOW_MOST - in->window))
        in->window = WINDOW_MOST;
    else if (keeps_up(in) && may_grow(session, in->window))
        in->window *= 2;
    else
        return;
    in->read_since_growth = 0;
    shares_set(&growth, &in->growth, session, in->window - WINDOW_FIRST);
    nghttp2_session_set_local_window_size(lane->link->session, 0, lane->id, (int32_t)in->window);
}

static void open_window(struct lane *lane, size_t count)
{
    if (!lane->is_open || lane->in.has_end)
        return;
    nghttp2_session_consume_stream(lane->link->session, lane->id, count);
    lane->in.read_since_growth += count;
    grow_window(lane);
    task_wake(lane->link->transport->task);
}

static struct part read_part(struct stream *stream)
{
    struct lane *lane = of_stream(stream);
    struct inbound *in = &lane->in;

    if (in->heads_read < in->head_count) {
        struct part head = in->heads[in->heads_read++];
        if (in->heads_read == in->head_count)
            in->heads_read = in->head_count = 0;
        return head;
    }
    struct span data = span_head(buf_span(&in->data), READ_SIZE);
    if (data.len) {
        buf_consume(&in->data, data.len);
        open_window(lane, data.len);
        return (struct part){.kind = PART_DATA, .data = data};
    }
    if (in->has_end && in->error.kind == PART_NONE)
        return (struct part){.kind = PART_END, .head = TAKE(in->trailers)};
    return in->error;
}

static ssize_t give_data(nghttp2_session *session, int32_t id, uint8_t *room, size_t size,
                         uint32_t *flags, nghttp2_data_source *source, void *context)
{
    (void)context;
    struct lane *lane = source->ptr;
    struct outbound *out = &lane->out;
    struct span data = span_head(buf_span(&out->data), size);

    memcpy(room, data.ptr, data.len);
    buf_consume(&out->data, data.len);
    task_wake(lane->stream.user);
    if (buf_len(&out->data) || !out->has_end) {
        out->is_deferred = data.len == 0;
        return out->is_deferred ? NGHTTP2_ERR_DEFERRED : (ssize_t)data.len;
    }
    *flags |= NGHTTP2_DATA_FLAG_EOF;
    if (out->trailers) {
        AUTO(http2_free_fields) struct field_list list;
        http2_list_fields(&list, out->trailers);
        *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
        if (nghttp2_submit_trailer(session, id, list.fields, list.count) != 0)
            return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    }
    return (ssize_t)data.len;
}

static void write_request_head(struct lane *lane, const struct field_list *list,
                               const nghttp2_data_provider *body)
{
    struct http2 *link = lane->link;
    lane->id = nghttp2_submit_request(link->session, NULL, list->fields, list->count, body, lane);
    if (lane->id < 0) {
        lane->stream.loss = STREAM_UNTOUCHED;
        link->codec.state = MAX(link->codec.state, CODEC_DONE);
        lane_end(lane, "the connection takes no more streams");
    }
}

static void write_head(struct lane *lane, const struct head *head)
{
    nghttp2_session *session = lane->link->session;
    nghttp2_data_provider provider = {{.ptr = lane}, give_data};
    AUTO(http2_free_fields) struct field_list list;
    int result = 0;

    http2_list_fields(&list, head);
    if (head_is_interim(head)) {
        /* No window holds these back, so a client that is not reading gets only the first. */
        if (!lane->out.has_interim || transport_has_room(lane->link->transport))
            result =
                nghttp2_submit_headers(session, 0, lane->id, NULL, list.fields, list.count, NULL);
        lane->out.has_interim = true;
    } else {
        lane->out.has_end = !head->has_body || lane->out.is_head_request;
        lane->out.is_head_request |= head_is_method(head, "HEAD");
        const nghttp2_data_provider *body = lane->out.has_end ? NULL : &provider;
        if (serves(lane))
            result = nghttp2_submit_response(session, lane->id, list.fields, list.count, body);
        else
            write_request_head(lane, &list, body);
    }
    if (result < 0)
        lane_reset(lane, NGHTTP2_INTERNAL_ERROR);
}

static void write_part(struct stream *stream, const struct part *part)
{
    struct lane *lane = of_stream(stream);
    struct outbound *out = &lane->out;

    if (!lane->is_open || out->has_end)
        return;
    if (part->kind == PART_HEAD) {
        write_head(lane, part->head);
    } else {
        buf_add(&out->data, part->data);
        out->has_end = part->kind == PART_END;
        if (part->head && part->head->field_count)
            out->trailers = head_copy_fields(part->head);
    }
    if (out->is_deferred && (buf_len(&out->data) || out->has_end)) {
        out->is_deferred = false;
        nghttp2_session_resume_data(lane->link->session, lane->id);
    }
    task_wake(lane->link->transport->task);
}

static bool has_room(const struct stream *stream)
{
    const struct lane *lane = of_stream(stream);
    return !lane->is_open || buf_len(&lane->out.data) < BACKLOG;
}

void lane_reset(struct lane *lane, uint32_t code)
{
    if (lane->is_open && !lane->out.is_reset)
        nghttp2_submit_rst_stream(lane->link->session, 0, lane->id, code);
    lane->out.is_reset = true;
}

/* A whole response that waits for the client's window stays, and goes out as the window opens. */
static void close_stream(struct stream *stream)
{
    struct lane *lane = of_stream(stream);
    struct http2 *link = lane->link;

    if (!serves(lane))
        lane_reset(lane, NGHTTP2_CANCEL);
    else if (!lane->out.has_end)
        lane_reset(lane, NGHTTP2_INTERNAL_ERROR);
    else if (lane->is_open)
        nghttp2_session_consume_stream(link->session, lane->id, buf_len(&lane->in.data));
    buf_free(&lane->in.data);
    stream->user = NULL;
    lane->is_attached = false;
    link->codec.stream_count--;
    task_wake(link->transport->task);
    free_if_unused(lane);
}

struct lane *lane_new(struct http2 *link)
{
    static const struct stream_ops ops = {read_part, write_part, has_room, close_stream};
    struct lane *lane = NEW(struct lane);
    lane->stream.ops = &ops;
    lane->link = link;
    lane->is_open = true;
    lane->in.window = WINDOW_FIRST;
    LIST_INSERT_HEAD(&link->lanes, lane, in_link);
    link->open_count++;
    return lane;
}

struct stream *lane_attach(struct lane *lane)
{
    if (lane->is_arrival)
        TAILQ_REMOVE(&lane->link->arrivals, lane, in_arrivals);
    lane->is_arrival = false;
    lane->is_attached = true;
    lane->link->codec.stream_count++;
    return &lane->stream;
}

void lane_end(struct lane *lane, const char *why)
{
    if (!lane->is_open)
        return;
    lane->is_open = false;
    lane->link->open_count--;
    if (lane->link->codec.requires_http1 && !lane->in.has_final_head)
        why = "it requires HTTP/1.1, and this request cannot be repeated; send it again, and "
              "Postern will use HTTP/1.1";
    if (!lane->in.has_end && lane->in.error.kind == PART_NONE)
        lane->in.error = part_error(codec_blame(&lane->link->codec), why);
    lane->stream.is_broken = serves(lane) && !lane->out.has_end;
    lane->stream.is_malformed = lane->in.error.refusal == REFUSAL_BAD_REQUEST;
    task_wake(lane->stream.user);
    free_if_unused(lane);
}
