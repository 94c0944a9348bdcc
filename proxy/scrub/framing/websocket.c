/*
 * A server's side of a WebSocket (RFC 6455). A message is scrubbed as one text across its frames,
 * so frames are made anew around whatever the scrubber releases, as section 5.4 allows.
 */
#include <openssl/sha.h>

#include "common/encode.h"
#include "proxy/filter/filter.h"
#include "proxy/scrub/scrubber.h"

#define KEY_SUFFIX "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
#define FINAL 0x80
#define RESERVED_BITS 0x70
#define OPCODE 0x0f
#define CONTROL 0x08
#define CONTINUATION 0
#define BINARY 2
#define MASKED 0x80
#define SHORT_MAX 125
#define LENGTH_16 126
#define LENGTH_64 127

struct websocket {
    struct filter filter;
    struct buf accept; /* what the server must answer to the client's key */
    struct scrubbing *scrubbing;
    bool reads_frames;
    bool is_malformed; /* the error waits until the frames before it have been given */
    struct buf in, out;

    struct scrubber scrubber;
    bool in_message, in_frame, is_final_frame;
    uint8_t next_opcode; /* for the next data frame that is made */
    uint64_t remaining;
};

/* Section 4.1. */
static const char *check_switch(const struct websocket *self, const struct head *head)
{
    const struct field *accept = head_find(head, SPAN("sec-websocket-accept"));
    if (!accept || !span_equal(accept->value, buf_span(&self->accept)))
        return "its Sec-WebSocket-Accept does not answer the client's key";
    if (self->scrubbing && head_find(head, SPAN("sec-websocket-extensions")))
        return "it chose a WebSocket extension that was not offered";
    return NULL;
}

static void add_frame(struct buf *out, uint8_t first_byte, struct span payload)
{
    size_t length_size = payload.len <= SHORT_MAX ? 0 : payload.len <= UINT16_MAX ? 2 : 8;
    buf_add_byte(out, (char)first_byte);
    buf_add_byte(out, (char)(length_size == 0   ? payload.len
                             : length_size == 2 ? LENGTH_16
                                                : LENGTH_64));
    while (length_size--)
        buf_add_byte(out, (char)((uint64_t)payload.len >> (8 * length_size)));
    buf_add(out, payload);
}

static void pass_payload(struct websocket *self)
{
    struct span payload = span_head(buf_span(&self->in), MIN(self->remaining, buf_len(&self->in)));
    self->remaining -= payload.len;
    self->in_frame = self->remaining > 0;
    self->in_message = self->in_frame || !self->is_final_frame;

    struct span clean =
        scrubber_feed(&self->scrubber, payload, !self->in_message, &self->scrubbing->redactions);
    buf_consume(&self->in, payload.len);
    if (clean.len == 0 && self->in_message)
        return;
    add_frame(&self->out, self->next_opcode | (self->in_message ? 0 : FINAL), clean);
    self->next_opcode = CONTINUATION;
}

/* Section 5.2. False until all of the header is there. */
static bool take_header(struct span *cursor, uint8_t bytes[2], uint64_t *length)
{
    if (cursor->len < 2)
        return false;
    memcpy(bytes, span_take(cursor, 2).ptr, 2);
    *length = bytes[1] & (uint8_t)~MASKED;
    size_t length_size = *length == LENGTH_64 ? 8 : *length == LENGTH_16 ? 2 : 0;
    if (cursor->len < length_size)
        return false;
    for (size_t i = 0; i < length_size; i++)
        *length = (i ? *length << 8 : 0) | (unsigned char)*span_take(cursor, 1).ptr;
    return true;
}

static bool is_valid(const struct websocket *self, const uint8_t header[2], uint64_t length)
{
    unsigned opcode = header[0] & OPCODE;
    if (header[0] & RESERVED_BITS || header[1] & MASKED || (opcode & ~CONTROL) > BINARY)
        return false;
    if (opcode & CONTROL)
        return header[0] & FINAL && length <= SHORT_MAX;
    return (opcode == CONTINUATION) == self->in_message;
}

static bool pass_frames(struct websocket *self)
{
    for (;;) {
        if (self->in_frame && buf_len(&self->in))
            pass_payload(self);
        struct span rest = buf_span(&self->in);
        uint8_t header[2];
        uint64_t length;
        if (self->in_frame || !take_header(&rest, header, &length))
            return true;
        if (!is_valid(self, header, length))
            return false;

        if (header[0] & CONTROL) {
            if (rest.len < length)
                return true;
            struct span payload = span_take(&rest, length);
            self->scrubbing->redactions +=
                scrubber_whole(self->scrubber.sender, (char *)payload.ptr, payload.len);
            add_frame(&self->out, header[0], payload);
            buf_consume(&self->in, buf_len(&self->in) - rest.len);
            continue;
        }
        buf_consume(&self->in, buf_len(&self->in) - rest.len);
        if (!self->in_message)
            self->next_opcode = header[0] & OPCODE;
        self->is_final_frame = header[0] & FINAL;
        self->remaining = length;
        pass_payload(self);
    }
}

static struct part read_part(struct filter *filter)
{
    struct websocket *self = CONTAINER_OF(filter, struct websocket, filter);
    if (self->is_malformed)
        return part_error(REFUSAL_UPSTREAM_FAILED, "a WebSocket frame is malformed");

    struct part part = filter_read(filter->below);
    if (part.kind == PART_HEAD && part.head->upgrade.len) {
        const char *why = check_switch(self, part.head);
        self->reads_frames = self->scrubbing != NULL;
        return why ? filter_reject(part, REFUSAL_UPSTREAM_FAILED, why) : part;
    }
    if (part.kind != PART_DATA || !self->reads_frames)
        return part;

    buf_add(&self->in, part.data);
    buf_truncate(&self->out, 0);
    self->is_malformed = !pass_frames(self);
    part.data = buf_span(&self->out);
    return part;
}

static void free_filter(struct filter *filter)
{
    struct websocket *self = CONTAINER_OF(filter, struct websocket, filter);
    scrubber_free(&self->scrubber);
    buf_free(&self->accept);
    buf_free(&self->in);
    buf_free(&self->out);
    mem_free(self);
}

struct filter *filter_websocket(struct filter *below, const struct head *request,
                                struct scrubbing *scrubbing)
{
    struct websocket *self = NEW(struct websocket);
    const struct field *key = head_find(request, SPAN("sec-websocket-key"));
    AUTO_FREE char *keyed = mem_format("%.*s" KEY_SUFFIX, SPAN_ARGS(key ? key->value : SPAN("")));
    unsigned char digest[SHA_DIGEST_LENGTH];

    SHA1((const unsigned char *)keyed, strlen(keyed), digest);
    base64_encode(&self->accept, span_make(digest, sizeof digest));
    self->filter = (struct filter){below, read_part, free_filter};
    self->scrubbing = scrubbing;
    if (scrubbing)
        self->scrubber.sender = scrubbing->sender;
    return &self->filter;
}
