/*
 * Scrubs the frames that a WebSocket server sends (RFC 6455). A secret can lie across the frames of
 * one message (P1), so a message is scrubbed as one text. New frames are made around the bytes that
 * the scrubber releases, as section 5.4 allows.
 */
#include <openssl/sha.h>

#include "common/encode.h"
#include "proxy/filter/frames.h"
#include "proxy/scrub/framing/framing.h"

#define KEY_SUFFIX "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"

struct websocket_filter {
    struct filter filter;
    struct buf accept;        /* the Sec-WebSocket-Accept that answers the client's key */
    struct scrubber scrubber; /* its `scrubbing` is NULL if frames pass unread */
    bool reads_frames;
    bool is_malformed; /* the error waits until the frames before it have been returned */
    struct buf in, out;

    bool is_in_message;
    struct websocket_header frame; /* the latest data frame; its length counts down */
    uint8_t next_opcode;           /* for the next data frame that is made */
};

/* Section 4.1. */
static struct part check_handshake(struct websocket_filter *self, struct part part)
{
    const struct field *accept = head_find(part.head, SPAN("sec-websocket-accept"));
    if (!accept || !span_equal(accept->value, buf_span(&self->accept)))
        return filter_reject(part, REFUSAL_UPSTREAM_FAILED,
                             "its Sec-WebSocket-Accept does not answer the client's key");
    self->reads_frames = self->scrubber.scrubbing != NULL;
    /* P1: an extension could compress the frames. */
    if (self->reads_frames && head_find(part.head, SPAN("sec-websocket-extensions")))
        return filter_reject(part, REFUSAL_UPSTREAM_FAILED,
                             "it chose a WebSocket extension that was not offered");
    return part;
}

static void pass_payload(struct websocket_filter *self)
{
    struct span payload = buf_span(&self->in);
    payload.len = MIN(payload.len, self->frame.length);
    self->frame.length -= payload.len;
    self->is_in_message = self->frame.length || !self->frame.is_final;

    struct span clean = scrubber_feed(&self->scrubber, payload, !self->is_in_message);
    buf_consume(&self->in, payload.len);
    if (clean.len == 0 && self->is_in_message)
        return;
    websocket_add_frame(&self->out, self->next_opcode, !self->is_in_message, clean);
    self->next_opcode = WEBSOCKET_CONTINUATION;
}

/* Sections 5.1, 5.4 and 5.5. */
static bool is_valid(const struct websocket_filter *self, const struct websocket_header *header)
{
    REQUIRE(!header->is_masked && (header->opcode & ~WEBSOCKET_CONTROL) <= WEBSOCKET_BINARY);
    if (header->opcode & WEBSOCKET_CONTROL)
        return header->is_final;
    return (header->opcode == WEBSOCKET_CONTINUATION) == self->is_in_message;
}

/* Moves one control frame, or the part of a data frame that has come, from `in` to `out`. */
static enum frame_status pass_frame(struct websocket_filter *self)
{
    struct span rest = buf_span(&self->in);
    struct websocket_header header;
    enum frame_status status = websocket_take_header(&rest, &header);
    if (status != FRAME_OK || !is_valid(self, &header))
        return status == FRAME_INCOMPLETE ? status : FRAME_MALFORMED;

    if (header.opcode & WEBSOCKET_CONTROL) {
        if (rest.len < header.length)
            return FRAME_INCOMPLETE;
        struct span payload = span_take(&rest, header.length);
        scrub_text(self->scrubber.scrubbing, (char *)payload.ptr, payload.len);
        websocket_add_frame(&self->out, header.opcode, true, payload);
        buf_consume(&self->in, buf_len(&self->in) - rest.len);
        return FRAME_OK;
    }
    buf_consume(&self->in, buf_len(&self->in) - rest.len);
    if (!self->is_in_message)
        self->next_opcode = header.opcode;
    self->frame = header;
    pass_payload(self);
    return FRAME_OK;
}

static struct part read_part(struct filter *filter)
{
    struct websocket_filter *self = CONTAINER_OF(filter, struct websocket_filter, filter);
    if (self->is_malformed)
        return part_error(REFUSAL_UPSTREAM_FAILED, "a WebSocket frame is malformed");

    struct part part = filter_read(filter->below);
    if (part.kind == PART_HEAD && part.head->upgrade.len)
        return check_handshake(self, part);
    if (part.kind != PART_DATA || !self->reads_frames)
        return part;

    buf_add(&self->in, part.data);
    buf_truncate(&self->out, 0);
    enum frame_status status = FRAME_OK;
    while (status == FRAME_OK && buf_len(&self->in)) {
        if (self->frame.length)
            pass_payload(self);
        else
            status = pass_frame(self);
    }
    self->is_malformed = status == FRAME_MALFORMED;
    return part_data(buf_span(&self->out));
}

static void free_filter(struct filter *filter)
{
    struct websocket_filter *self = CONTAINER_OF(filter, struct websocket_filter, filter);
    scrubber_free(&self->scrubber);
    buf_free(&self->accept);
    buf_free(&self->in);
    buf_free(&self->out);
    mem_free(self);
}

struct filter *filter_websocket(struct filter *below, const struct head *request,
                                struct scrubbing *scrubbing)
{
    struct websocket_filter *self = NEW(struct websocket_filter);
    AUTO_FREE char *keyed =
        mem_format("%.*s" KEY_SUFFIX, SPAN_ARGS(head_value(request, SPAN("sec-websocket-key"))));
    unsigned char digest[SHA_DIGEST_LENGTH];

    SHA1((const unsigned char *)keyed, strlen(keyed), digest);
    base64_encode(&self->accept, span_make(digest, sizeof digest));
    self->filter = (struct filter){below, read_part, free_filter};
    self->scrubber.scrubbing = scrubbing;
    return &self->filter;
}
