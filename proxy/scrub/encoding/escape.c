#include "proxy/scrub/encoding/escape.h"

#include <endian.h>

#include "common/text.h"

static const uint8_t digits_plus_one[256] = {
    ['0'] = 1, 2,  3,  4,  5,  6,          7,  8,  9,  10, ['A'] = 11,
    12,        13, 14, 15, 16, ['a'] = 11, 12, 13, 14, 15, 16,
};

static long read_utf16_unit(struct span text)
{
    if (text.len < ESCAPE_GROWTH || text.ptr[0] != '\\' || text.ptr[1] != 'u')
        return -1;
    /* JSON in a non-Latin script is mostly these digits, and a branch on each would be slow. */
    long unit = 0;
    bool is_valid = true;
    for (size_t i = 2; i < ESCAPE_GROWTH; i++) {
        unsigned digit = digits_plus_one[(uint8_t)text.ptr[i]];
        is_valid &= digit > 0;
        unit = unit * 16 + digit - 1;
    }
    return is_valid ? unit : -1;
}

static struct escape escape_of(long code, uint8_t length)
{
    uint32_t bytes = 0;
    if (code < 0 || code > 0x10ffff || utf16_is_high((uint32_t)code) ||
        utf16_is_low((uint32_t)code))
        return (struct escape){0};
    size_t count = utf8_write((char *)&bytes, (uint32_t)code);
    return (struct escape){le32toh(bytes), (uint8_t)count, length};
}

struct escape escape_read_unicode(struct span text)
{
    uint8_t length = ESCAPE_GROWTH;
    long code = read_utf16_unit(text);
    if (utf16_is_high((uint32_t)code)) {
        long low = read_utf16_unit(span_skip(text, length));
        length *= 2;
        code = utf16_is_low((uint32_t)low) ? (long)utf16_join((uint32_t)code, (uint32_t)low) : -1;
    }
    return escape_of(code, length);
}

/* The longest is "&#x0010FFFF;". */
#define REFERENCE_MAX 12

static long read_numeric_reference(struct span digits)
{
    int base = span_take_prefix_nocase(&digits, SPAN("x")) ? 16 : 10;
    long code = digits.len ? 0 : -1;
    for (size_t i = 0; i < digits.len; i++) {
        int digit = hex_value(digits.ptr[i]);
        if (digit < 0 || digit >= base)
            return -1;
        code = code * base + digit;
    }
    return code;
}

/* HTML 13.5. Most encoders use only the first five, but PHP's can use all. */
static long read_named_reference(struct span name)
{
    static const struct {
        struct span name;
        char c;
    } names[] = {
        {SPAN_INIT("amp"), '&'},    {SPAN_INIT("lt"), '<'},     {SPAN_INIT("gt"), '>'},
        {SPAN_INIT("quot"), '"'},   {SPAN_INIT("apos"), '\''},  {SPAN_INIT("excl"), '!'},
        {SPAN_INIT("num"), '#'},    {SPAN_INIT("dollar"), '$'}, {SPAN_INIT("percnt"), '%'},
        {SPAN_INIT("lpar"), '('},   {SPAN_INIT("rpar"), ')'},   {SPAN_INIT("ast"), '*'},
        {SPAN_INIT("plus"), '+'},   {SPAN_INIT("comma"), ','},  {SPAN_INIT("period"), '.'},
        {SPAN_INIT("sol"), '/'},    {SPAN_INIT("colon"), ':'},  {SPAN_INIT("semi"), ';'},
        {SPAN_INIT("equals"), '='}, {SPAN_INIT("quest"), '?'},  {SPAN_INIT("commat"), '@'},
        {SPAN_INIT("lbrack"), '['}, {SPAN_INIT("lsqb"), '['},   {SPAN_INIT("bsol"), '\\'},
        {SPAN_INIT("rbrack"), ']'}, {SPAN_INIT("rsqb"), ']'},   {SPAN_INIT("Hat"), '^'},
        {SPAN_INIT("lowbar"), '_'}, {SPAN_INIT("grave"), '`'},  {SPAN_INIT("lbrace"), '{'},
        {SPAN_INIT("lcub"), '{'},   {SPAN_INIT("vert"), '|'},   {SPAN_INIT("verbar"), '|'},
        {SPAN_INIT("rbrace"), '}'}, {SPAN_INIT("rcub"), '}'},   {SPAN_INIT("NewLine"), '\n'},
    };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (span_equal(name, names[i].name))
            return names[i].c;
    }
    return -1;
}

struct escape escape_read_html(struct span text)
{
    struct span name = span_head(text, REFERENCE_MAX);
    size_t end = span_find(name, ';');
    if (end == name.len || !span_take_prefix(&name, SPAN("&")))
        return (struct escape){0};
    name = span_head(name, end - 1);
    long code = span_take_prefix(&name, SPAN("#")) ? read_numeric_reference(name)
                                                   : read_named_reference(name);
    return escape_of(code, (uint8_t)(end + 1));
}

size_t escape_take_piece(struct span *text, char kind, char out[ESCAPE_PIECE_ROOM], size_t wanted)
{
    size_t len = 0;
    while (len < wanted && text->len) {
        if (text->ptr[0] != kind) {
            struct span plain = span_take(text, span_find(span_head(*text, wanted - len), kind));
            memcpy(out + len, plain.ptr, plain.len);
            len += plain.len;
            continue;
        }
        struct escape next = escape_take(text, kind);
        if (next.count == 0)
            break;
        for (; next.count; next.count--, next.bytes >>= 8)
            out[len++] = (char)next.bytes;
    }
    return len;
}

bool escape_take_if(struct span *text, bool (*wanted)(char))
{
    struct escape next = escape_read(*text);
    if (text->len && wanted(text->ptr[0]))
        span_take(text, 1);
    else if (next.count == 1 && wanted((char)next.bytes))
        span_take(text, next.length);
    else
        return false;
    return true;
}
