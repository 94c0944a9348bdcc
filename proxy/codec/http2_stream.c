/* One HTTP/2 stream, as an exchange sees it. */
#include "proxy/codec/http2_stream.h"

#include "proxy/io/quota.h"

#define READ_SIZE (32 * KIB)
#define BACKLOG (32 * KIB)
/* All windows together grow by no more than this, since a stalled stream holds a whole one. */
#define GROWTH_MAX (256 * MIB)
/* A session's windows grow by a quarter of its quota at most: a buffer may be twice its data. */
#define GROWTH_DIVISOR 4

static struct session_usage growth;

static struct http2_stream *of_stream(const struct stream *base)
{
    return CONTAINER_OF(base, struct http2_stream, base);
}

static bool is_server(const struct http2_stream *stream)
{
    return stream->conn->codec.side == CODEC_SERVER;
}

static void free_if_unused(struct http2_stream *stream)
{
    bool awaits_record = stream->awaits_accept && stream->in.error.refusal == REFUSAL_BAD_REQUEST;
    if (stream->is_attached || stream->is_open || awaits_record)
        return;
    usage_set(&growth, &stream->in.growth, 0, 0);
    if (stream->awaits_accept)
        TAILQ_REMOVE(&stream->conn->accept_queue, stream, in_accept_queue);
    LIST_REMOVE(stream, in_conn);
    while (stream->in.heads_read < stream->in.head_count)
        head_free(stream->in.heads[stream->in.heads_read++].head);
    mem_free(stream->in.heads);
    head_free(stream->in.partial);
    head_free(stream->in.trailers);
    head_free(stream->out.trailers);
    buf_free(&stream->in.data);
    buf_free(&stream->out.data);
    mem_free(stream);
}

/* A session may not take more of GROWTH_MAX than it leaves for the others. */
static bool may_grow(uint64_t session, size_t count)
{
    size_t after = usage_of(&growth, session) + count;
    return after <= memory_quota() / GROWTH_DIVISOR && after + growth.total + count <= GROWTH_MAX;
}

/*
 * If a window closes within the last 2 KiB of an upload of unknown length, curl 7.88 asks git for
 * more after the end, and git waits for ever. git sends such a body from 1 MiB on, so the window
 * is opened fully before that, as soon as the upstream has shown that it reads.
 */
static bool needs_widest_window(const struct http2_inbound *in)
{
    return in->is_unsized_upload && in->read_since_growth >= 2 * WINDOW_INITIAL;
}

/* A larger window helps only a reader that leaves no data waiting. */
static bool keeps_up(const struct http2_inbound *in)
{
    return in->read_since_growth >= 8 * in->window && buf_len(&in->data) == 0;
}

static void grow_window(struct http2_stream *stream)
{
    struct http2_inbound *in = &stream->in;
    uint64_t session = stream->conn->codec.session;
    if (in->window == WINDOW_MAX)
        return;
    if (needs_widest_window(in) && may_grow(session, WINDOW_MAX - in->window))
        in->window = WINDOW_MAX;
    else if (keeps_up(in) && may_grow(session, in->window))
        in->window *= 2;
    else
        return;
    in->read_since_growth = 0;
    usage_set(&growth, &in->growth, session, in->window - WINDOW_INITIAL);
    nghttp2_session_set_local_window_size(stream->conn->session, 0, stream->id,
                                          (int32_t)in->window);
}

static void open_window(struct http2_stream *stream, size_t count)
{
    if (!stream->is_open || stream->in.has_end)
        return;
    nghttp2_session_consume_stream(stream->conn->session, stream->id, count);
    stream->in.read_since_growth += count;
    grow_window(stream);
    task_wake(stream->conn->transport->task);
}

static struct part read_part(struct stream *base)
{
    struct http2_stream *stream = of_stream(base);
    struct http2_inbound *in = &stream->in;

    if (in->heads_read < in->head_count) {
        struct part head = in->heads[in->heads_read++];
        if (in->heads_read == in->head_count)
            in->heads_read = in->head_count = 0;
        return head;
    }
    struct span data = buf_take(&in->data, READ_SIZE);
    if (data.len) {
        open_window(stream, data.len);
        return (struct part){.kind = PART_DATA, .data = data};
    }
    if (in->has_end && in->error.kind == PART_NONE)
        return (struct part){.kind = PART_END, .head = TAKE(in->trailers)};
    return in->error;
}

static ssize_t provide_data(nghttp2_session *session, int32_t id, uint8_t *room, size_t size,
                            uint32_t *flags, nghttp2_data_source *source, void *context)
{
    (void)context;
    struct http2_stream *stream = source->ptr;
    struct http2_outbound *out = &stream->out;
    struct span data = span_head(buf_span(&out->data), size);

    memcpy(room, data.ptr, data.len);
    buf_consume(&out->data, data.len);
    task_wake(stream->base.user);
    if (buf_len(&out->data) || !out->has_end) {
        out->is_deferred = data.len == 0;
        return out->is_deferred ? NGHTTP2_ERR_DEFERRED : (ssize_t)data.len;
    }
    *flags |= NGHTTP2_DATA_FLAG_EOF;
    if (out->trailers) {
        AUTO(http2_free_fields) struct http2_fields list;
        http2_list_fields(&list, out->trailers);
        *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
        if (nghttp2_submit_trailer(session, id, list.fields, list.count) != 0)
            return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    }
    return (ssize_t)data.len;
}

static void write_request_head(struct http2_stream *stream, const struct http2_fields *list,
                               const nghttp2_data_provider *body)
{
    struct http2 *conn = stream->conn;
    stream->id =
        nghttp2_submit_request(conn->session, NULL, list->fields, list->count, body, stream);
    if (stream->id < 0) {
        stream->base.retry = STREAM_UNPROCESSED;
        conn->codec.state = MAX(conn->codec.state, CODEC_CLOSING);
        http2_stream_end(stream, "the connection takes no more streams");
    }
}

static void write_head(struct http2_stream *stream, const struct head *head)
{
    nghttp2_session *session = stream->conn->session;
    nghttp2_data_provider provider = {{.ptr = stream}, provide_data};
    AUTO(http2_free_fields) struct http2_fields list;
    int result = 0;

    http2_list_fields(&list, head);
    if (head_is_interim(head)) {
        /* These have no flow control, so a client that is not reading gets only the first. */
        if (!stream->out.has_interim || transport_has_room(stream->conn->transport))
            result =
                nghttp2_submit_headers(session, 0, stream->id, NULL, list.fields, list.count, NULL);
        stream->out.has_interim = true;
    } else {
        stream->out.has_end = !head->has_body || stream->out.is_head_request;
        stream->out.is_head_request |= head_is_method(head, "HEAD");
        const nghttp2_data_provider *body = stream->out.has_end ? NULL : &provider;
        if (is_server(stream))
            result = nghttp2_submit_response(session, stream->id, list.fields, list.count, body);
        else
            write_request_head(stream, &list, body);
    }
    if (result < 0)
        http2_stream_reset(stream, NGHTTP2_INTERNAL_ERROR);
}

static void write_part(struct stream *base, const struct part *part)
{
    struct http2_stream *stream = of_stream(base);
    struct http2_outbound *out = &stream->out;

    if (!stream->is_open || out->has_end)
        return;
    if (part->kind == PART_HEAD) {
        write_head(stream, part->head);
    } else {
        buf_add(&out->data, part->data);
        out->has_end = part->kind == PART_END;
        if (part->head && part->head->field_count)
            out->trailers = head_copy_fields(part->head);
    }
    if (out->is_deferred && (buf_len(&out->data) || out->has_end)) {
        out->is_deferred = false;
        nghttp2_session_resume_data(stream->conn->session, stream->id);
    }
    task_wake(stream->conn->transport->task);
}

static bool has_room(const struct stream *base)
{
    const struct http2_stream *stream = of_stream(base);
    return !stream->is_open || buf_len(&stream->out.data) < BACKLOG;
}

void http2_stream_reset(struct http2_stream *stream, uint32_t code)
{
    if (stream->is_open && !stream->out.is_reset)
        nghttp2_submit_rst_stream(stream->conn->session, 0, stream->id, code);
    stream->out.is_reset = true;
}

/* A whole response that waits for the client's window stays, and goes out as the window opens. */
static void close_stream(struct stream *base)
{
    struct http2_stream *stream = of_stream(base);
    struct http2 *conn = stream->conn;

    if (!is_server(stream))
        http2_stream_reset(stream, NGHTTP2_CANCEL);
    else if (!stream->out.has_end)
        http2_stream_reset(stream, NGHTTP2_INTERNAL_ERROR);
    else if (stream->is_open)
        nghttp2_session_consume_stream(conn->session, stream->id, buf_len(&stream->in.data));
    buf_free(&stream->in.data);
    base->user = NULL;
    stream->is_attached = false;
    conn->codec.stream_count--;
    task_wake(conn->transport->task);
    free_if_unused(stream);
}

struct http2_stream *http2_stream_new(struct http2 *conn)
{
    static const struct stream_ops ops = {read_part, write_part, has_room, close_stream};
    struct http2_stream *stream = NEW(struct http2_stream);
    stream->base.ops = &ops;
    stream->conn = conn;
    stream->is_open = true;
    stream->in.window = WINDOW_INITIAL;
    LIST_INSERT_HEAD(&conn->streams, stream, in_conn);
    conn->open_count++;
    return stream;
}

struct stream *http2_stream_attach(struct http2_stream *stream)
{
    if (stream->awaits_accept)
        TAILQ_REMOVE(&stream->conn->accept_queue, stream, in_accept_queue);
    stream->awaits_accept = false;
    stream->is_attached = true;
    stream->conn->codec.stream_count++;
    return &stream->base;
}

void http2_stream_end(struct http2_stream *stream, const char *why)
{
    if (!stream->is_open)
        return;
    stream->is_open = false;
    stream->conn->open_count--;
    if (stream->conn->codec.requires_http1 && !stream->in.has_final_head)
        why = "it requires HTTP/1.1, and this request cannot be repeated; send it again, and "
              "Postern will use HTTP/1.1";
    if (!stream->in.has_end && stream->in.error.kind == PART_NONE)
        stream->in.error = part_error(codec_peer_error(&stream->conn->codec), why);
    stream->base.is_broken = is_server(stream) && !stream->out.has_end;
    stream->base.is_malformed = stream->in.error.refusal == REFUSAL_BAD_REQUEST;
    task_wake(stream->base.user);
    free_if_unused(stream);
}
