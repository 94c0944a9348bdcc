/*
 * An AWS event stream, as Bedrock sends it, is a series of messages. Each has a prelude with its
 * length, and ends in a checksum. Those last bytes often look like the start of a secret, so the
 * scrubber would hold each event until the next one came. The bytes are not changed here.
 */
#include <endian.h>
#include <zlib.h>

#include "proxy/scrub/framing/framing.h"

#define MEDIA_TYPE "application/vnd.amazon.eventstream"
/* The message's length, its headers' length, and the CRC-32 of those two. */
#define PRELUDE_SIZE 12
#define CRC_SIZE 4

struct aws_events {
    struct filter filter;
    bool is_stream;
    bool is_after_end; /* the scrubber has been told that a message ended where this one starts */
    struct buf prelude, out;
    uint32_t left; /* the bytes still to come of a message whose prelude has been read */
    uint32_t crc, stated_crc;
};

static uint32_t read_number(const char *bytes)
{
    uint32_t number;
    memcpy(&number, bytes, sizeof number);
    return be32toh(number);
}

static uint32_t add_to_crc(uint32_t crc, struct span bytes)
{
    return bytes.len ? (uint32_t)crc32_z(crc, (const Bytef *)bytes.ptr, bytes.len) : crc;
}

static bool begin_message(struct aws_events *self)
{
    struct span prelude = buf_span(&self->prelude);
    uint32_t length = read_number(prelude.ptr);
    REQUIRE(length >= PRELUDE_SIZE + CRC_SIZE);
    REQUIRE(add_to_crc(0, span_head(prelude, PRELUDE_SIZE - CRC_SIZE)) ==
            read_number(prelude.ptr + PRELUDE_SIZE - CRC_SIZE));
    self->left = length - PRELUDE_SIZE;
    self->crc = add_to_crc(0, prelude);
    self->is_after_end = false;
    return true;
}

/* Takes bytes of a message, and says whether they end it with the right checksum. */
static bool take_content(struct aws_events *self, struct span *data)
{
    struct span content = span_take(data, self->left - MIN(self->left, CRC_SIZE));
    self->left -= (uint32_t)content.len;
    self->crc = add_to_crc(self->crc, content);
    buf_add(&self->out, content);
    for (; self->left && self->left <= CRC_SIZE && data->len; self->left--) {
        self->stated_crc = self->stated_crc << 8 | (uint8_t)*data->ptr;
        buf_add(&self->out, span_take(data, 1));
    }
    return self->left == 0 && self->crc == self->stated_crc;
}

/*
 * P1: a false end could lie inside a secret. So an end counts only if its checksum is right and no
 * byte follows it yet. The bytes that come after it are released only once they form a valid
 * prelude. A body that proves not to be an event stream passes like any other.
 */
static struct part follow_messages(struct aws_events *self, struct span data)
{
    bool is_at_end = false;
    buf_truncate(&self->out, 0);
    while (data.len && self->is_stream) {
        is_at_end = self->left && take_content(self, &data) && data.len == 0;
        buf_add(&self->prelude, span_take(&data, PRELUDE_SIZE - buf_len(&self->prelude)));
        if (buf_len(&self->prelude) < PRELUDE_SIZE)
            break;
        self->is_stream = begin_message(self);
        if (self->is_after_end)
            return part_error(REFUSAL_UPSTREAM_FAILED, "an event of its stream is malformed");
        buf_add(&self->out, buf_span(&self->prelude));
        buf_truncate(&self->prelude, 0);
    }
    buf_add(&self->out, data);
    self->is_after_end |= is_at_end;
    return (struct part){
        .kind = PART_DATA, .data = buf_span(&self->out), .ends_message = is_at_end};
}

static struct part read_part(struct filter *filter)
{
    struct aws_events *self = CONTAINER_OF(filter, struct aws_events, filter);
    struct part part = filter_read(filter->below);

    /* A range, or a stored file of a known length, has no reader who waits for each event. */
    if (part.kind == PART_HEAD) {
        struct span type = head_value(part.head, SPAN("content-type"));
        self->is_stream = part.head->status == 200 && part.head->length == HEAD_NO_LENGTH &&
                          span_take_prefix_nocase(&type, SPAN(MEDIA_TYPE));
    }
    if (part.kind == PART_END && buf_len(&self->prelude))
        return filter_reject(part, REFUSAL_UPSTREAM_FAILED, "an event of its stream is cut short");
    return part.kind == PART_DATA && self->is_stream ? follow_messages(self, part.data) : part;
}

static void free_filter(struct filter *filter)
{
    struct aws_events *self = CONTAINER_OF(filter, struct aws_events, filter);
    buf_free(&self->prelude);
    buf_free(&self->out);
    mem_free(self);
}

struct filter *filter_aws_events(struct filter *below)
{
    struct aws_events *self = NEW(struct aws_events);
    self->filter = (struct filter){below, read_part, free_filter};
    return &self->filter;
}
