#include "common/encode.h"

#include <openssl/evp.h>

void hex_encode(struct buf *out, struct span bytes)
{
    char *digits = buf_reserve(out, 2 * bytes.len);
    for (size_t i = 0; i < bytes.len; i++) {
        digits[2 * i] = hex_digit((unsigned char)bytes.ptr[i] >> 4);
        digits[2 * i + 1] = hex_digit((unsigned char)bytes.ptr[i]);
    }
    buf_commit(out, 2 * bytes.len);
}

bool hex_decode(struct buf *out, struct span text)
{
    while (text.len >= 2) {
        struct span pair = span_take(&text, 2);
        int high = hex_value(pair.ptr[0]);
        int low = hex_value(pair.ptr[1]);
        if (high < 0 || low < 0)
            return false;
        buf_add_byte(out, (char)(high * 16 + low));
    }
    return text.len == 0;
}

void base64_encode(struct buf *out, struct span bytes)
{
    unsigned char *room = (unsigned char *)buf_reserve(out, (bytes.len + 2) / 3 * 4 + 1);
    int written = EVP_EncodeBlock(room, (const unsigned char *)bytes.ptr, (int)bytes.len);
    buf_commit(out, (size_t)written);
}

void base64url_encode(struct buf *out, struct span bytes)
{
    size_t before = buf_len(out);
    base64_encode(out, bytes);
    buf_truncate(out, before + (bytes.len * 4 + 2) / 3);
    for (size_t i = before; i < buf_len(out); i++) {
        char *c = buf_bytes(out) + i;
        if (*c == '+' || *c == '/')
            *c = *c == '+' ? '-' : '_';
    }
}

static bool is_base64(char c)
{
    return ascii_is_alnum(c) || c == '+' || c == '/';
}

bool base64_decode(struct buf *out, struct span text)
{
    struct span digits = span_take_while(&text, is_base64);
    struct span padding = span_head(SPAN("=="), (4 - digits.len % 4) % 4);
    if (digits.len % 4 == 1 || (text.len && !span_equal(text, padding)))
        return false;

    AUTO_BUF struct buf padded = {0};
    buf_add(&padded, digits);
    buf_add(&padded, padding);
    unsigned char *room = (unsigned char *)buf_reserve(out, buf_len(&padded));
    int written =
        EVP_DecodeBlock(room, (const unsigned char *)buf_text(&padded), (int)buf_len(&padded));
    if (written < 0)
        return false;
    buf_commit(out, (size_t)written - padding.len);
    return true;
}

void percent_encode(struct buf *out, struct span bytes)
{
    while (bytes.len) {
        buf_add(out, span_take_while(&bytes, percent_is_unreserved));
        if (bytes.len)
            buf_printf(out, "%%%02X", (unsigned char)*span_take(&bytes, 1).ptr);
    }
}

void percent_decode(struct buf *out, struct span text)
{
    while (text.len) {
        buf_add(out, span_take(&text, span_find(text, '%')));
        int byte = percent_value(text);
        if (byte < 0) {
            buf_add(out, span_take(&text, 1));
        } else {
            buf_add_byte(out, (char)byte);
            span_take(&text, 3);
        }
    }
}

void percent_decode_form(struct buf *out, struct span text)
{
    while (text.len) {
        percent_decode(out, span_take(&text, span_find(text, '+')));
        if (span_take(&text, 1).len)
            buf_add_byte(out, ' ');
    }
}

void percent_decode_unreserved(struct buf *out, struct span text)
{
    while (text.len) {
        int byte = percent_value(text);
        bool is_plain = byte >= 0 && percent_is_unreserved((char)byte);
        buf_add_byte(out, is_plain ? (char)byte : text.ptr[0]);
        span_take(&text, is_plain ? 3 : 1);
    }
}
