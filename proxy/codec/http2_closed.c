#include "proxy/codec/http2_closed.h"

#include <nghttp2/nghttp2.h>

enum state {
    MAY_SEND,
    SKIPPED, /* RFC 9113 5.1.1: to open a stream closes all idle ones below it */
    CLOSED,
};

static const struct frame_error no_error;

/* Without server push, every stream has an odd number. */
static uint8_t *state_of(struct closed_streams *self, uint32_t id)
{
    return &self->states[id / 2 % RECENT_STREAMS];
}

static void advance_highest(struct closed_streams *self, uint32_t id)
{
    uint32_t count = MIN((id - self->highest + 1) / 2, RECENT_STREAMS);
    /* A server answers in any order. */
    for (uint32_t i = 0; i < count; i++)
        *state_of(self, id - 2 * i) = i && self->peer_is_client ? SKIPPED : MAY_SEND;
    self->highest = id;
}

static struct frame_error check_frame(struct closed_streams *self, uint8_t type, uint8_t flags,
                                      uint32_t id)
{
    /* WINDOW_UPDATE and PRIORITY may follow a stream's end, and nghttp2 refuses even numbers. */
    if (id % 2 == 0 ||
        (type != NGHTTP2_DATA && type != NGHTTP2_HEADERS && type != NGHTTP2_RST_STREAM))
        return no_error;
    if (id > self->highest)
        advance_highest(self, id);
    if ((self->highest - id) / 2 >= RECENT_STREAMS)
        return no_error;

    uint8_t *state = state_of(self, id);
    /* RFC 9113 5.4.2: a reset is never answered with another. */
    if (type == NGHTTP2_RST_STREAM || *state == MAY_SEND) {
        if (type == NGHTTP2_RST_STREAM || flags & NGHTTP2_FLAG_END_STREAM)
            *state = CLOSED;
        return no_error;
    }
    if (type == NGHTTP2_HEADERS && self->peer_is_client)
        return (struct frame_error){*state == SKIPPED ? NGHTTP2_PROTOCOL_ERROR
                                                      : NGHTTP2_STREAM_CLOSED};
    /* RFC 9113 6.1. More may be in flight behind this frame, and one answer serves them all. */
    *state = MAY_SEND;
    return (struct frame_error){NGHTTP2_STREAM_CLOSED, (int32_t)id};
}

static uint32_t read_number(const uint8_t *bytes, size_t size)
{
    uint32_t number = 0;
    for (size_t i = 0; i < size; i++)
        number = number << 8 | bytes[i];
    return number;
}

struct frame_error closed_streams_check(struct closed_streams *self, struct span *input)
{
    struct frame_error error = no_error;
    while (!error.code) {
        self->skip -= span_take(input, self->skip).len;
        if (input->len == 0)
            break;
        struct span part = span_take(input, FRAME_HEADER_SIZE - self->header_len);
        memcpy(self->header + self->header_len, part.ptr, part.len);
        self->header_len += part.len;
        if (self->header_len < FRAME_HEADER_SIZE)
            break;

        /* RFC 9113 4.1. */
        self->header_len = 0;
        self->skip = read_number(self->header, 3);
        error = check_frame(self, self->header[3], self->header[4],
                            read_number(self->header + 5, 4) & INT32_MAX);
    }
    return error;
}
