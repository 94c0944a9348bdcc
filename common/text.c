#include "common/text.h"

#include <openssl/asn1.h>

#include "common/encode.h"

struct span text_take_character(struct span *cursor, unsigned long *code)
{
    int length = UTF8_getc((const unsigned char *)cursor->ptr, (int)MIN(cursor->len, 4), code);
    if (length <= 0 || *code > 0x10ffff || (*code >= 0xd800 && *code <= 0xdfff)) {
        *code = TEXT_NOT_UTF8;
        length = 1;
    }
    return span_take(cursor, (size_t)length);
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
