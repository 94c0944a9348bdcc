#include "common/text.h"

#include <openssl/asn1.h>

#include "common/encode.h"

bool utf8_take(struct span *cursor, uint32_t *code)
{
    if (cursor->len && (unsigned char)cursor->ptr[0] < 0x80) {
        *code = (unsigned char)span_take(cursor, 1).ptr[0];
        return true;
    }
    unsigned long value = 0;
    int length =
        UTF8_getc((const unsigned char *)cursor->ptr, (int)MIN(cursor->len, UTF8_MAX), &value);
    bool is_valid = length > 0 && value <= 0x10ffff && (value < 0xd800 || value > 0xdfff);
    *code = (uint32_t)(is_valid ? value : TEXT_NOT_UTF8);
    span_take(cursor, is_valid ? (size_t)length : 1);
    return is_valid;
}

/* OpenSSL's UTF8_putc refuses surrogates, which a JSON escape can name. */
size_t utf8_write(char out[UTF8_MAX], uint32_t code)
{
    static const uint8_t leads[] = {0x00, 0xc0, 0xe0, 0xf0};
    unsigned more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    out[0] = (char)(leads[more] | code >> 6 * more);
    for (unsigned i = 1; i <= more; i++)
        out[i] = (char)(0x80 | (code >> 6 * (more - i) & 0x3f));
    return more + 1;
}

void utf8_add(struct buf *out, uint32_t code)
{
    buf_commit(out, utf8_write(buf_reserve(out, UTF8_MAX), code));
}

/* Half a unit, at the end, reads as a lone surrogate. */
static uint32_t take_unit(struct span *cursor, bool is_big_endian)
{
    struct span unit = span_take(cursor, 2);
    const unsigned char *bytes = (const unsigned char *)unit.ptr;
    return unit.len < 2 ? 0xd800 : (uint32_t)bytes[!is_big_endian] << 8 | bytes[is_big_endian];
}

bool utf16_take(struct span *cursor, bool is_big_endian, uint32_t *code)
{
    *code = take_unit(cursor, is_big_endian);
    if (!utf16_is_high(*code) && !utf16_is_low(*code))
        return true;
    struct span rest = *cursor;
    uint32_t low = take_unit(&rest, is_big_endian);
    bool is_pair = utf16_is_high(*code) && utf16_is_low(low);
    *code = is_pair ? utf16_join(*code, low) : (uint32_t)TEXT_NOT_UTF8;
    *cursor = is_pair ? rest : *cursor;
    return is_pair;
}

struct span text_take_character(struct span *cursor, unsigned long *code)
{
    struct span start = *cursor;
    uint32_t value;
    utf8_take(cursor, &value);
    *code = value;
    return span_head(start, start.len - cursor->len);
}

bool text_is_visible(unsigned long code)
{
    static const unsigned long hidden[][2] = {
        {0x00, 0x1f},
        {0x7f, 0x9f},
        {0x00ad, 0x00ad},
        {0x061c, 0x061c},
        {0x200b, 0x200f},
        {0x2028, 0x202e},
        {0x2060, 0x206f},
        {0x3164, 0x3164},
        {0xfe00, 0xfe0f},
        {0xfeff, 0xfeff},
        {TEXT_NOT_UTF8, TEXT_NOT_UTF8},
        {0xe0000, 0xe01ef},
    };
    for (size_t i = 0; i < COUNT_OF(hidden); i++) {
        if (code >= hidden[i][0] && code <= hidden[i][1])
            return false;
    }
    return true;
}

static bool has_non_ascii(struct span text, bool (*is_wanted)(uint32_t code))
{
    for (span_take_while(&text, is_ascii); text.len; span_take_while(&text, is_ascii)) {
        uint32_t code;
        if (utf8_take(&text, &code) && is_wanted(code))
            return true;
    }
    return false;
}

static bool is_zero_width(uint32_t code)
{
    return code == 0x200b || code == 0x2060 || code == 0xfeff;
}

bool text_is_odd_space(uint32_t code)
{
    return code == 0x00a0 || code == 0x2002 || code == 0x2003 || code == 0x2007 || code == 0x2009 ||
           code == 0x202f || code == 0x3000 || is_zero_width(code);
}

bool text_has_odd_space(struct span text)
{
    return has_non_ascii(text, text_is_odd_space);
}

void text_add_plain_spaces(struct buf *out, struct span text)
{
    buf_add(out, span_take_while(&text, is_ascii));
    while (text.len) {
        unsigned long code;
        struct span character = text_take_character(&text, &code);
        if (!is_zero_width((uint32_t)code))
            buf_add(out, text_is_odd_space((uint32_t)code) ? SPAN(" ") : character);
    }
}

bool text_is_curly_quote(uint32_t code)
{
    return (code >= 0x2018 && code <= 0x201f) || code == 0x00ab || code == 0x00bb;
}

bool text_has_curly_quote(struct span text)
{
    return has_non_ascii(text, text_is_curly_quote);
}

size_t text_escape(char *out, struct span text)
{
    size_t used = 0;
    while (text.len) {
        unsigned long code;
        struct span character = text_take_character(&text, &code);
        for (size_t i = 0; i < character.len; i++) {
            unsigned char byte = (unsigned char)character.ptr[i];
            if (text_is_visible(code)) {
                out[used++] = (char)byte;
                continue;
            }
            out[used++] = '\\';
            out[used++] = 'x';
            out[used++] = hex_digit(byte >> 4);
            out[used++] = hex_digit(byte);
        }
    }
    return used;
}

void text_add_escaped(struct buf *out, struct span text)
{
    buf_commit(out, text_escape(buf_reserve(out, text.len * TEXT_ESCAPE_GROWTH), text));
}

static bool is_plain_in_json(char c)
{
    return c >= ' ' && c <= '~' && c != '"' && c != '\\';
}

void text_add_json(struct buf *out, struct span text)
{
    buf_add_byte(out, '"');
    buf_add(out, span_take_while(&text, is_plain_in_json));
    while (text.len) {
        unsigned long code;
        text_take_character(&text, &code);
        if (code == '"' || code == '\\')
            buf_printf(out, "\\%c", (char)code);
        else if (code > 0xffff)
            buf_printf(out, "\\u%04lx\\u%04lx", 0xd7c0 + (code >> 10), 0xdc00 + (code & 0x3ff));
        else
            buf_printf(out, "\\u%04lx", code);
        buf_add(out, span_take_while(&text, is_plain_in_json));
    }
    buf_add_byte(out, '"');
}

static bool is_plain_in_shell(char c)
{
    return ascii_is_alnum(c) || (c && strchr("%+,-./:=@_", c));
}

void text_add_shell(struct buf *out, struct span text)
{
    if (text.len && span_all(text, is_plain_in_shell)) {
        buf_add(out, text);
        return;
    }
    buf_add_byte(out, '\'');
    for (size_t i = 0; i < text.len; i++)
        buf_add(out, text.ptr[i] == '\'' ? SPAN("'\\''") : span_make(text.ptr + i, 1));
    buf_add_byte(out, '\'');
}
