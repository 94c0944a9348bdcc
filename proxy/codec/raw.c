/*
 * The codec of an opaque tunnel: one stream whose data is the connection's bytes, and whose end in
 * each direction is a half-close. Towards an upstream, being connected is a 200.
 */
#include "proxy/codec/codec.h"

struct raw {
    struct codec codec;
    struct stream stream;
    struct transport *transport;
    bool has_pending_head; /* towards an upstream: the 200 has yet to be read */
    bool is_refused;
    bool has_read_end, has_written_end;
};

static struct raw *of_stream(const struct stream *stream)
{
    return CONTAINER_OF(stream, struct raw, stream);
}

static struct part read_part(struct stream *stream)
{
    struct raw *self = of_stream(stream);
    struct transport *transport = self->transport;

    if (self->has_pending_head) {
        struct head *head = head_new_response(200);
        head->has_body = true;
        self->has_pending_head = false;
        return (struct part){.kind = PART_HEAD, .head = head};
    }
    if (buf_len(&transport->in) == 0)
        transport_fill(transport);
    struct span data = buf_take(&transport->in, SIZE_MAX);
    if (data.len)
        return (struct part){.kind = PART_DATA, .data = data};
    if (transport->input_broken)
        return part_error(codec_peer_error(&self->codec), "the connection broke");
    self->has_read_end = transport->input_ended;
    return (struct part){.kind = self->has_read_end ? PART_END : PART_NONE};
}

/* A tunnel has no syntax for a refusal, so the response is dropped and the connection closes. */
static void write_part(struct stream *stream, const struct part *part)
{
    struct raw *self = of_stream(stream);
    self->is_refused |= part->kind == PART_HEAD && part->head->status >= 300;
    if (self->is_refused)
        return;
    buf_add(&self->transport->out, part->data);
    self->has_written_end |= part->kind == PART_END;
    task_wake(self->transport->task);
}

static bool has_room(const struct stream *stream)
{
    return transport_has_room(of_stream(stream)->transport);
}

static void close_stream(struct stream *stream)
{
    struct raw *self = of_stream(stream);
    self->codec.state = self->has_written_end ? CODEC_CLOSING : CODEC_ABORTED;
    self->codec.stream_count = 0;
    stream->user = NULL;
    task_wake(self->transport->task);
}

static struct stream *open_stream(struct codec *codec, bool checks_liveness)
{
    (void)checks_liveness;
    static const struct stream_ops ops = {read_part, write_part, has_room, close_stream};
    struct raw *self = CONTAINER_OF(codec, struct raw, codec);
    if (self->stream.ops)
        return NULL;
    self->stream = (struct stream){.ops = &ops, .allows_half_close = true};
    codec->stream_count = 1;
    transport_reset_on_close(self->transport);
    return &self->stream;
}

/* The connection's owner knows where it leads, so the stream has no head. */
static struct stream *accept_stream(struct codec *codec, struct part *first)
{
    *first = (struct part){.kind = PART_NONE};
    return open_stream(codec, false);
}

static void pump(struct codec *codec)
{
    struct raw *self = CONTAINER_OF(codec, struct raw, codec);
    struct transport *transport = self->transport;

    if (self->has_written_end)
        transport_shut(transport);
    else
        transport_flush(transport);
    /* An upstream that has stopped reading may have sent bytes that the client should get. */
    self->stream.is_broken =
        transport->output_broken && (codec->side == CODEC_SERVER || self->has_read_end);
    task_wake(self->stream.user);
}

static void stop(struct codec *codec)
{
    codec->state = MAX(codec->state, CODEC_CLOSING);
}

static void free_codec(struct codec *codec)
{
    mem_free(CONTAINER_OF(codec, struct raw, codec));
}

struct codec *raw_new(struct transport *transport, enum codec_side side)
{
    static const struct codec_ops ops = {pump, accept_stream, open_stream, stop, stop, free_codec};
    struct raw *self = NEW(struct raw);
    self->codec = (struct codec){.ops = &ops, .side = side};
    self->transport = transport;
    self->has_pending_head = side == CODEC_CLIENT;
    return &self->codec;
}
