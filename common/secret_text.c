#include "common/secret_text.h"

#include "common/text.h"

/* iconv would leave copies in buffers that nothing wipes. */
static bool add_utf16(struct buf *out, struct span raw, bool big_endian)
{
    while (raw.len) {
        uint32_t code;
        REQUIRE(utf16_take(&raw, big_endian, &code));
        utf8_add(out, code);
    }
    return true;
}

bool secret_text_decode(struct buf *out, struct span raw, struct error *err)
{
    bool big_endian = span_take_prefix(&raw, SPAN("\xfe\xff"));
    if (big_endian || span_take_prefix(&raw, SPAN("\xff\xfe")))
        return add_utf16(out, raw, big_endian) ||
               FAIL(err, "it is marked as UTF-16 but is not; save it as UTF-8");
    span_take_prefix(&raw, SPAN("\xef\xbb\xbf"));
    buf_add(out, raw);
    return true;
}

static const char *name_hidden(unsigned long code, unsigned long previous)
{
    static const struct {
        unsigned long first, last;
        const char *name;
    } kinds[] = {
        {0x00a0, 0x00a0, "a no-break space"},    {0x00ad, 0x00ad, "a soft hyphen"},
        {0x2000, 0x200a, "a typographic space"}, {0x200b, 0x200b, "a zero-width space"},
        {0x202f, 0x202f, "a no-break space"},    {0x205f, 0x205f, "a typographic space"},
        {0x3000, 0x3000, "a typographic space"}, {0xfeff, 0xfeff, "a byte order mark"},
    };
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (code >= kinds[i].first && code <= kinds[i].last)
            return kinds[i].name;
    }
    /* normalize.c sees to ASCII's controls. Joiners and marks belong in emoji and many scripts. */
    return code < 0x80 || previous >= 0x80 || text_is_visible(code) ? NULL
                                                                    : "an invisible character";
}

static bool check_characters(struct span value, bool is_literal, struct error *err)
{
    bool has_lines = span_contains(value, '\n');
    unsigned line = 1;
    unsigned long code = 0;

    for (struct span rest = value; rest.len;) {
        bool is_first = rest.len == value.len;
        unsigned long previous = code;
        text_take_character(&rest, &code);
        line += code == '\n';

        if (code == TEXT_NOT_UTF8)
            return FAIL(err, "the secret has a byte that is not UTF-8, perhaps a curly quote or a "
                             "no-break space from Windows; remove it, or save it as UTF-8");
        /* Inside, one may well be part of a password. */
        bool is_inside = !is_first && rest.len;
        if (text_is_curly_quote((uint32_t)code) && !is_inside && !is_literal)
            return FAIL(err, "the secret %s with a curly quote (U+%04lX); remove the quotes",
                        is_first ? "starts" : "ends", code);
        const char *hidden = is_literal && is_inside ? NULL : name_hidden(code, previous);
        if (hidden && has_lines)
            return FAIL(err, "the secret has %s (U+%04lX) on its line %u; remove it", hidden, code,
                        line);
        if (hidden)
            return FAIL(err, "the secret has %s (U+%04lX) %s; remove it", hidden, code,
                        is_first   ? "at its start"
                        : rest.len ? "inside"
                                   : "at its end");
    }
    return true;
}

bool secret_text_check(struct span value, struct error *err)
{
    return check_characters(value, false, err);
}

bool secret_text_check_literal(struct span value, struct error *err)
{
    return check_characters(value, true, err);
}

bool variable_is_upper_char(char c)
{
    return (c >= 'A' && c <= 'Z') || c == '_' || ascii_is_digit(c);
}

struct span variable_take_upper(struct span *cursor)
{
    bool is_number = cursor->len && ascii_is_digit(cursor->ptr[0]);
    return is_number ? SPAN("") : span_take_while(cursor, variable_is_upper_char);
}
