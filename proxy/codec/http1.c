/* The HTTP/1.1 codec: one stream at a time, on either side. */
#include "proxy/codec/codec.h"
#include "proxy/codec/http1_encode.h"
#include "proxy/codec/http1_parse.h"
#include "proxy/io/quota.h"

struct http1 {
    struct codec codec;
    struct transport *transport;
    bool is_reused;

    /* The current exchange. */
    struct stream stream;
    struct http1_parser parser;
    struct http1_progress {
        enum http1_framing framing;
        uint64_t length_left; /* of a body that is written by length */
        bool is_head_request, is_connect;
        bool has_switched; /* bytes pass unframed, and an end is a half-close */
        bool has_received, has_written_end;
        bool is_last; /* the connection closes after this exchange */
    } current;
};

static struct http1 *of_stream(const struct stream *stream)
{
    return CONTAINER_OF(stream, struct http1, stream);
}

static struct http1 *of_codec(struct codec *codec)
{
    return CONTAINER_OF(codec, struct http1, codec);
}

static void reset_exchange(struct http1 *self)
{
    self->current = (struct http1_progress){0};
    self->parser = (struct http1_parser){
        .reads_response = self->codec.side == CODEC_CLIENT,
        .head_limit = current_limit(LIMIT_HEAD_SIZE),
    };
}

static struct part parse_buffered(struct http1 *self)
{
    struct buf *in = &self->transport->in;
    struct span input = buf_span(in);

    self->current.has_received |= input.len > 0;
    struct part part = http1_parse(&self->parser, &input, self->transport->input_ended);
    buf_consume(in, buf_len(in) - input.len);
    return part;
}

static void set_framing(struct http1 *self, enum http1_framing framing)
{
    self->current.framing = framing;
    if (framing == HTTP1_BY_CLOSE)
        transport_reset_on_close(self->transport);
}

/* With HTTP1_NO_BODY, a CONNECT has its answer, and another codec takes the tunnel. */
static void switch_protocol(struct http1 *self, enum http1_framing framing)
{
    self->current.has_switched = self->current.is_last = true;
    self->current.has_written_end = false;
    set_framing(self, framing);
}

static struct part stream_read_part(struct stream *stream)
{
    struct http1 *self = of_stream(stream);
    struct part part = parse_buffered(self);
    if (self->parser.state == HTTP1_DONE || self->parser.state == HTTP1_MAY_SWITCH)
        return part;

    while (part.kind == PART_NONE && transport_fill(self->transport))
        part = parse_buffered(self);
    if (part.kind == PART_NONE && self->transport->input_broken)
        part = part_error(codec_peer_error(&self->codec), transport_error_text(self->transport));
    if (part.kind == PART_ERROR && self->is_reused && !self->current.has_received)
        stream->retry = STREAM_STALE;
    if (part.kind == PART_HEAD && part.head->status == 101)
        switch_protocol(self, HTTP1_BY_CLOSE);
    return part;
}

/* HTTP/2 can end a message at its head. In HTTP/1.1 most such messages need Content-Length: 0. */
static bool needs_length(const struct head *head)
{
    if (head->status)
        return head->status != 204 && head->status != 304;
    return head_is_method(head, "POST") || head_is_method(head, "PUT") ||
           head_is_method(head, "PATCH");
}

static enum http1_framing choose_framing(const struct http1 *self, const struct head *head)
{
    if (head->status && self->current.is_head_request)
        return HTTP1_NO_BODY;
    if (!head->has_body)
        return needs_length(head) ? HTTP1_BY_LENGTH : HTTP1_NO_BODY;
    if (head->length != HEAD_NO_LENGTH)
        return HTTP1_BY_LENGTH;
    return head->status && self->parser.is_version_1_0 ? HTTP1_BY_CLOSE : HTTP1_BY_CHUNKS;
}

/* This and prepare_response return the value for the Connection header, or NULL. */
static const char *prepare_request(struct http1 *self, const struct head *head)
{
    self->parser.answers_head = head_is_method(head, "HEAD");
    self->parser.may_switch = head->upgrade.len > 0;
    if (self->parser.may_switch) {
        self->current.has_written_end = true;
        return "Upgrade";
    }
    /* A server that ignores the body of a GET would read it as the start of the next request. */
    self->current.is_last =
        head->has_body && (self->parser.answers_head || head_is_method(head, "GET"));
    return self->current.is_last ? "close" : NULL;
}

static const char *prepare_response(struct http1 *self, const struct head *head)
{
    self->current.is_last = head->closes_connection || self->parser.is_last ||
                            self->codec.state != CODEC_OPEN || !http1_is_complete(&self->parser) ||
                            self->current.framing == HTTP1_BY_CLOSE;
    if (self->current.is_last)
        return "close";
    return self->parser.is_version_1_0 ? "keep-alive" : NULL;
}

/* For the response to a CONNECT or an upgrade: writes it and returns true if it accepts. */
static bool write_switch_response(struct http1 *self, const struct head *head)
{
    bool is_accepted = self->current.is_connect ? head->status / 100 == 2 : head->status == 101;
    http1_resolve_switch(&self->parser, is_accepted);
    if (is_accepted) {
        switch_protocol(self, head->has_body ? HTTP1_BY_CLOSE : HTTP1_NO_BODY);
        http1_encode_head(&self->transport->out, head, HTTP1_BY_CLOSE,
                          head->upgrade.len ? "Upgrade" : NULL);
    }
    return is_accepted;
}

static void write_head(struct http1 *self, const struct head *head)
{
    struct buf *out = &self->transport->out;
    if (head_is_interim(head)) {
        /* RFC 9110 15.2. */
        if (!self->parser.is_version_1_0)
            http1_encode_head(out, head, HTTP1_NO_BODY, NULL);
        return;
    }
    if (self->parser.state == HTTP1_MAY_SWITCH && write_switch_response(self, head))
        return;
    set_framing(self, choose_framing(self, head));
    self->current.length_left =
        self->current.framing == HTTP1_BY_LENGTH ? (uint64_t)MAX(head->length, 0) : 0;
    http1_encode_head(out, head, self->current.framing,
                      head->status ? prepare_response(self, head) : prepare_request(self, head));
}

/* Bytes past the declared length are dropped: the peer would read them as another message. */
static void write_data(struct http1 *self, struct span data)
{
    if (self->current.framing == HTTP1_BY_LENGTH) {
        data = span_head(data, MIN(self->current.length_left, data.len));
        self->current.length_left -= data.len;
    }
    http1_encode_data(&self->transport->out, data, self->current.framing);
}

static void stream_write_part(struct stream *stream, const struct part *part)
{
    struct http1 *self = of_stream(stream);
    if (part->kind == PART_HEAD) {
        write_head(self, part->head);
    } else if (part->kind == PART_DATA) {
        write_data(self, part->data);
    } else if (part->kind == PART_END) {
        http1_encode_end(&self->transport->out, part->head, self->current.framing);
        self->current.has_written_end = self->current.length_left == 0;
    }
    task_wake(self->transport->task);
}

static bool has_room(const struct stream *stream)
{
    return transport_has_room(of_stream(stream)->transport);
}

static void close_stream(struct stream *stream)
{
    struct http1 *self = of_stream(stream);
    bool is_last =
        self->current.is_last || self->parser.is_last || !http1_is_complete(&self->parser);
    /* The upstream answered a request that it has not read to its end. */
    bool is_unread = self->codec.side == CODEC_CLIENT && transport_unsent(self->transport);

    if (!self->current.has_written_end || stream->is_broken || (is_unread && !is_last))
        self->codec.state = CODEC_ABORTED;
    else if (is_last)
        self->codec.state = CODEC_CLOSING;
    self->codec.stream_count = 0;
    self->codec.can_open = self->codec.state == CODEC_OPEN;
    self->is_reused = true;
    stream->user = NULL;
    reset_exchange(self);
    task_wake(self->transport->task);
}

static struct stream *start_stream(struct http1 *self)
{
    static const struct stream_ops ops = {stream_read_part, stream_write_part, has_room,
                                          close_stream};
    self->codec.stream_count = 1;
    self->codec.can_open = false;
    self->stream = (struct stream){.ops = &ops};
    return &self->stream;
}

static bool is_available(const struct http1 *self)
{
    return self->codec.state == CODEC_OPEN && self->codec.stream_count == 0;
}

static struct stream *accept_stream(struct codec *codec, struct part *first)
{
    struct http1 *self = of_codec(codec);
    /* A client that sends requests and reads no answers gets no further. */
    if (!is_available(self) || !has_room(&self->stream))
        return NULL;

    *first = stream_read_part(&self->stream);
    if (first->kind == PART_ERROR && first->refusal == REFUSAL_CLIENT_CLOSED)
        codec->state = CODEC_CLOSING;
    if (first->kind == PART_NONE || codec->state != CODEC_OPEN)
        return NULL;
    self->current.is_head_request = first->head && head_is_method(first->head, "HEAD");
    self->current.is_connect = first->head && head_is_method(first->head, "CONNECT");
    return start_stream(self);
}

/* Between requests, any input from an upstream makes its connection unusable. */
static void check_idle(struct http1 *self)
{
    const struct transport *transport = self->transport;
    if (buf_len(&transport->in) || transport->input_ended || transport->input_broken)
        self->codec.state = CODEC_ABORTED;
}

static struct stream *open_stream(struct codec *codec, bool checks_liveness)
{
    struct http1 *self = of_codec(codec);
    if (!is_available(self))
        return NULL;
    if (self->is_reused) {
        if (checks_liveness)
            transport_poll_input(self->transport);
        else
            transport_fill(self->transport);
        check_idle(self);
    }
    if (!is_available(self)) {
        task_wake(self->transport->task);
        return NULL;
    }
    return start_stream(self);
}

static void pump(struct codec *codec)
{
    struct http1 *self = of_codec(codec);
    struct transport *transport = self->transport;

    if (self->current.has_switched && self->current.has_written_end)
        transport_shut(transport);
    else
        transport_flush(transport);
    /* Read ahead, to notice a peer that closes while the exchange waits for its other stream. */
    if (buf_len(&transport->in) == 0)
        transport_fill(transport);

    self->stream.has_hung_up = transport->input_ended;
    if (self->codec.side == CODEC_SERVER && (transport->input_broken || transport->output_broken)) {
        self->stream.is_broken = true;
        codec->state = CODEC_ABORTED;
    }
    if (self->codec.side == CODEC_CLIENT && is_available(self) && self->is_reused)
        check_idle(self);
    task_wake(self->stream.user);
}

static void stop(struct codec *codec)
{
    codec->state = MAX(codec->state, CODEC_CLOSING);
}

static void free_codec(struct codec *codec)
{
    mem_free(of_codec(codec));
}

struct codec *http1_new(struct transport *transport, enum codec_side side)
{
    static const struct codec_ops ops = {pump, accept_stream, open_stream, stop, stop, free_codec};
    struct http1 *self = NEW(struct http1);
    self->codec = (struct codec){.ops = &ops, .side = side};
    self->transport = transport;

    reset_exchange(self);
    return &self->codec;
}
