#include "proxy/json/jtext.h"

#include "common/encode.h"
#include "common/text.h"

static bool is_between_values(char c)
{
    return c == ' ' || c == '\t' || c == '\n' || c == '\r' || c == ',' || c == ':';
}

static bool is_word_char(char c)
{
    return ascii_is_alnum(c) || c == '+' || c == '-' || c == '.';
}

/* From an opening quote, the offset of the closing one. */
static size_t end_of_string(struct span text, size_t at)
{
    for (at++; at < text.len && text.ptr[at] != '"'; at++)
        at += text.ptr[at] == '\\';
    return at;
}

struct span jtext_take(struct span *cursor)
{
    span_take_while(cursor, is_between_values);
    if (!jtext_is(*cursor, '"') && !jtext_is(*cursor, '{') && !jtext_is(*cursor, '['))
        return span_take_while(cursor, is_word_char);

    size_t at = 0;
    size_t depth = 0;
    do {
        char c = cursor->ptr[at];
        depth += c == '{' || c == '[';
        depth -= c == '}' || c == ']';
        at = (c == '"' ? end_of_string(*cursor, at) : at) + 1;
    } while (depth && at < cursor->len);
    return span_take(cursor, at);
}

static uint32_t hex_number(struct span digits)
{
    uint32_t number = 0;
    for (size_t i = 0; i < digits.len; i++)
        number = number << 4 | (uint32_t)hex_value(digits.ptr[i]);
    return number;
}

/* Takes the digits after a \u, and the second half of a surrogate pair too. */
static uint32_t take_code_point(struct span *cursor)
{
    uint32_t code = hex_number(span_take(cursor, 4));
    struct span rest = *cursor;
    if (!utf16_is_high(code) || !span_take_prefix(&rest, SPAN("\\u")))
        return code;
    uint32_t low = hex_number(span_take(&rest, 4));
    if (!utf16_is_low(low))
        return code;
    *cursor = rest;
    return utf16_join(code, low);
}

void jtext_add_string(struct buf *out, struct span value)
{
    static const char letters[] = "bfnrt";
    static const char meanings[] = "\b\f\n\r\t";
    if (!jtext_is(value, '"'))
        return;
    for (struct span rest = jtext_inside(span_head(value, value.len - 1)); rest.len;) {
        buf_add(out, span_take_until(&rest, '\\'));
        struct span escape = span_take(&rest, 1);
        const char *letter = escape.len ? strchr(letters, escape.ptr[0]) : NULL;
        if (jtext_is(escape, 'u'))
            utf8_add(out, take_code_point(&rest));
        else
            buf_add(out, letter ? span_make(meanings + (letter - letters), 1) : escape);
    }
}

/* Unicode folds these letters to ASCII ones, and so do the JSON parsers of Go and .NET. */
static char take_folded(struct span *key)
{
    static const struct {
        struct span spelling;
        char letter;
    } folds[] = {{SPAN_INIT("\u017f"), 's'},
                 {SPAN_INIT("\u212a"), 'k'},
                 {SPAN_INIT("\u0130"), 'i'},
                 {SPAN_INIT("\u0131"), 'i'}};
    for (size_t i = 0; i < COUNT_OF(folds); i++) {
        if (span_take_prefix(key, folds[i].spelling))
            return folds[i].letter;
    }
    return ascii_lower(span_take(key, 1).ptr[0]);
}

/* Some parsers also stop at a NUL, and some skip dashes and underscores. */
static bool resembles(struct span key, struct span name)
{
    while (key.len && key.ptr[0]) {
        char c = take_folded(&key);
        if (c != '_' && c != '-' && !jtext_is(span_take(&name, 1), c))
            return false;
    }
    return name.len == 0;
}

bool jtext_member(struct span object, const char *name, struct span *value)
{
    AUTO_BUF struct buf key = {0};
    struct span cursor = jtext_is(object, '{') ? jtext_inside(object) : SPAN("");

    *value = SPAN("");
    for (struct span quoted; (quoted = jtext_take(&cursor)).len;) {
        struct span found = jtext_take(&cursor);
        buf_truncate(&key, 0);
        jtext_add_string(&key, quoted);
        if (span_equal(buf_span(&key), span_of(name)))
            *value = found;
        else if (resembles(buf_span(&key), span_of(name)))
            return false;
    }
    return true;
}
