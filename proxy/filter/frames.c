#include "proxy/filter/frames.h"

#include "common/encode.h"

/* A WebSocket frame's first byte. */
#define FINAL 0x80
#define RESERVED 0x70
#define OPCODE 0x0f
/* Its second byte has this bit, and a length or one of two codes for a length that follows. */
#define MASKED 0x80
#define SHORT_LENGTH_MAX 125
#define LENGTH_IN_2_BYTES 126
#define LENGTH_IN_8_BYTES 127

/* The cursor must hold `size` bytes. */
static uint64_t take_big_endian(struct span *cursor, size_t size)
{
    uint64_t number = 0;
    while (size--)
        number = number << 8 | (uint8_t)*span_take(cursor, 1).ptr;
    return number;
}

static void write_big_endian(char *out, size_t size, uint64_t number)
{
    for (; size--; number >>= 8)
        out[size] = (char)number;
}

static size_t length_size_of(uint64_t code)
{
    return code == LENGTH_IN_8_BYTES ? 8 : code == LENGTH_IN_2_BYTES ? 2 : 0;
}

enum frame_status websocket_take_header(struct span *cursor, struct websocket_header *header)
{
    struct span rest = *cursor;
    if (rest.len < 2)
        return FRAME_INCOMPLETE;
    uint8_t first = (uint8_t)take_big_endian(&rest, 1);
    uint8_t second = (uint8_t)take_big_endian(&rest, 1);
    *header = (struct websocket_header){
        .opcode = first & OPCODE,
        .is_final = first & FINAL,
        .is_masked = second & MASKED,
        .length = second & (uint8_t)~MASKED,
    };
    size_t length_size = length_size_of(header->length);
    size_t mask_size = header->is_masked ? sizeof header->mask : 0;

    /* RFC 6455 5.5: a control frame has at most 125 bytes. */
    if (first & RESERVED || (header->opcode & WEBSOCKET_CONTROL && length_size))
        return FRAME_MALFORMED;
    if (rest.len < length_size + mask_size)
        return FRAME_INCOMPLETE;
    if (length_size)
        header->length = take_big_endian(&rest, length_size);
    memcpy(header->mask, span_take(&rest, mask_size).ptr, mask_size);
    *cursor = rest;
    return FRAME_OK;
}

void websocket_add_frame(struct buf *out, uint8_t opcode, bool is_final, struct span payload)
{
    size_t code = payload.len <= SHORT_LENGTH_MAX ? payload.len
                  : payload.len <= UINT16_MAX     ? LENGTH_IN_2_BYTES
                                                  : LENGTH_IN_8_BYTES;
    char header[2 + 8] = {(char)(opcode | (is_final ? FINAL : 0)), (char)code};
    write_big_endian(header + 2, length_size_of(code), payload.len);
    buf_add(out, span_make(header, 2 + length_size_of(code)));
    buf_add(out, payload);
}

enum frame_status envelope_take_header(struct span *cursor, struct envelope_header *header)
{
    if (cursor->len < ENVELOPE_HEADER_SIZE)
        return FRAME_INCOMPLETE;
    header->flags = (uint8_t)take_big_endian(cursor, 1);
    header->length = (uint32_t)take_big_endian(cursor, ENVELOPE_HEADER_SIZE - 1);
    return FRAME_OK;
}

void envelope_write_header(char out[ENVELOPE_HEADER_SIZE], struct envelope_header header)
{
    out[0] = (char)header.flags;
    write_big_endian(out + 1, ENVELOPE_HEADER_SIZE - 1, header.length);
}

enum frame_status aws_chunk_take_header(struct span *cursor, uint64_t *size, struct span *extension)
{
    struct span start = span_head(*cursor, AWS_CHUNK_LINE_MAX);
    size_t end = span_find(start, '\n');
    if (end == start.len)
        return start.len < AWS_CHUNK_LINE_MAX ? FRAME_INCOMPLETE : FRAME_MALFORMED;

    *extension = span_head(start, end + 1);
    struct span digits = span_take_while(extension, hex_is_digit);
    *size = 0;
    for (size_t i = 0; i < digits.len; i++) {
        if (*size >> 56) /* no real chunk is 2^60 bytes long, and the number must not wrap */
            return FRAME_MALFORMED;
        *size = *size * 16 + (uint64_t)hex_value(digits.ptr[i]);
    }
    if (digits.len == 0)
        return FRAME_MALFORMED;
    span_take(cursor, end + 1);
    return FRAME_OK;
}
