#include "policy/file/saved.h"

#include <openssl/asn1.h>

#include "common/text.h"

#define UNREADABLE 0xfffdUL
#define UTF8_LENGTH_MAX 4

struct encoding {
    size_t width; /* of a code unit, in bytes */
    bool is_big_endian;
};

static unsigned long take_unit(struct span *cursor, struct encoding encoding)
{
    struct span bytes = span_take(cursor, encoding.width);
    unsigned long unit = 0;
    for (size_t i = 0; i < bytes.len; i++)
        unit = unit << 8 | (unsigned char)bytes.ptr[encoding.is_big_endian ? i : bytes.len - 1 - i];
    return bytes.len == encoding.width ? unit : UNREADABLE;
}

/* A document starts with a byte order mark or an ASCII character (YAML 1.2, 5.2). */
static struct encoding detect(struct span bytes)
{
    static const struct encoding wide[] = {{4, true}, {4, false}, {2, true}, {2, false}};
    for (size_t i = 0; i < COUNT_OF(wide); i++) {
        struct span cursor = bytes;
        unsigned long first = take_unit(&cursor, wide[i]);
        if (first == 0xfeff || first < 0x80)
            return wide[i];
    }
    return (struct encoding){.width = 1};
}

/* Of Windows-1252 only spaces and quotes are known; a guess at a letter could change a rule. */
static unsigned long from_windows_1252(unsigned char byte)
{
    static const unsigned long quotes[] = {0x2018, 0x2019, 0x201c, 0x201d};
    if (byte >= 0x91 && byte <= 0x94)
        return quotes[byte - 0x91];
    return byte == 0xa0 ? ' ' : UNREADABLE;
}

static unsigned long take_character(struct span *cursor, struct encoding encoding)
{
    unsigned long code;
    if (encoding.width == 1) {
        const unsigned char *start = (const unsigned char *)cursor->ptr;
        int length = UTF8_getc(start, (int)MIN(cursor->len, UTF8_LENGTH_MAX), &code);
        span_take(cursor, (size_t)MAX(length, 1));
        return length > 0 ? code : from_windows_1252(*start);
    }
    code = take_unit(cursor, encoding);
    struct span rest = *cursor;
    unsigned long low = take_unit(&rest, encoding);
    if ((code & ~0x3ffUL) != 0xd800 || (low & ~0x3ffUL) != 0xdc00)
        return code;
    *cursor = rest;
    return 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
}

/* libyaml refuses most of these, and would end a comment at the line breaks that editors hide. */
static bool is_readable(unsigned long code)
{
    static const unsigned long odd[][2] = {
        {0x00, 0x08},     {0x0b, 0x1f},     {0x7f, 0x9f},     {0x2028, 0x2029},
        {0xd800, 0xdfff}, {0xfffe, 0xffff}, {0x110000, ~0UL},
    };
    for (size_t i = 0; i < COUNT_OF(odd); i++) {
        if (code >= odd[i][0] && code <= odd[i][1])
            return false;
    }
    return true;
}

static void decode(struct buf *out, struct span bytes)
{
    struct encoding encoding = detect(bytes);
    for (unsigned long last = 0; bytes.len;) {
        unsigned long code = take_character(&bytes, encoding);
        bool is_dos_end = code == 0x1a && bytes.len == 0;
        bool is_skipped = is_dos_end || (code == '\n' && last == '\r');
        last = code;
        if (is_skipped)
            continue;
        code = code == '\r' ? '\n' : code;
        unsigned char *room = (unsigned char *)buf_reserve(out, UTF8_LENGTH_MAX);
        int length = UTF8_putc(room, UTF8_LENGTH_MAX, is_readable(code) ? code : UNREADABLE);
        buf_commit(out, (size_t)MAX(length, 0));
    }
}

static void add_line(struct buf *out, struct span line)
{
    struct span content = span_trim(line);
    /* A Markdown fence that was copied along, or a comment as people write them in JSON. */
    if (span_starts_with(content, SPAN("```")) || span_starts_with(content, SPAN("// ")))
        line = SPAN("");
    else if (content.len && content.ptr[0] != '#')
        buf_add(out, span_take(&line, (size_t)(content.ptr - line.ptr)));
    for (size_t i = 0; i < line.len; i++)
        buf_add_byte(out, line.ptr[i] == '\t' ? (char)' ' : line.ptr[i]);
    buf_add_byte(out, '\n');
}

void saved_to_text(struct buf *out, struct span bytes)
{
    AUTO_BUF struct buf decoded = {0};
    AUTO_BUF struct buf plain = {0};
    decode(&decoded, bytes);
    text_add_plain_spaces(&plain, buf_span(&decoded));
    for (struct span text = buf_span(&plain); text.len;)
        add_line(out, span_take_until(&text, '\n'));
}
