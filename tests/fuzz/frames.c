#include "tests/fuzz/frames.h"

void frames_read(struct frames *frames, struct span bytes)
{
    for (bool in_message = false; bytes.len >= 2;) {
        unsigned first = take_byte(&bytes);
        unsigned second = take_byte(&bytes);
        uint64_t length = second & 0x7f;
        size_t length_size = length == 127 ? 8 : length == 126 ? 2 : 0;
        unsigned opcode = first & 0x7f;
        bool is_final = first & 0x80;
        bool is_masked = second & 0x80;
        bool is_control = opcode >= 8 && opcode <= 10 && is_final && length <= 125;
        bool is_data = in_message ? opcode == 0 : opcode == 1 || opcode == 2;
        frames->is_malformed = is_masked || !(is_control || is_data);
        frames->ends_in_header = bytes.len < length_size + (is_masked ? 4 : 0);
        if (frames->is_malformed || frames->ends_in_header)
            return;

        for (length = length_size ? 0 : length; length_size; length_size--)
            length = length << 8 | take_byte(&bytes);
        bool is_whole = length <= bytes.len;
        if (is_control && !is_whole)
            return;

        struct buf *out = is_control ? &frames->control : &frames->data;
        if (opcode)
            buf_add_byte(out, (char)opcode);
        buf_add(out, span_take(&bytes, length));
        if (is_final && is_whole)
            buf_add_byte(out, '\0');
        if (is_data)
            in_message = !is_final;
    }
}

void frames_free(struct frames *frames)
{
    buf_free(&frames->data);
    buf_free(&frames->control);
}
