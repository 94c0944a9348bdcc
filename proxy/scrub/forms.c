#include "proxy/scrub/forms.h"

#include <openssl/crypto.h>

#include "proxy/scrub/escape.h"

static void replace(struct buf *text, const char *from, const char *to)
{
    for (size_t i = 0; i < buf_len(text); i++) {
        const char *found = memchr(from, buf_bytes(text)[i], strlen(from));
        if (found)
            buf_bytes(text)[i] = to[found - from];
    }
}

/* Adds the last form again with some characters changed, if that makes a difference. */
static size_t add_variant(struct form *forms, size_t count, const char *from, const char *to)
{
    const struct form *last = &forms[count - 1];
    struct form *variant = &forms[count];

    *variant = *last;
    variant->text = (struct buf){0};
    buf_add(&variant->text, buf_span(&last->text));
    replace(&variant->text, from, to);
    if (!span_equal(buf_span(&variant->text), buf_span(&last->text)))
        return count + 1;
    buf_free(&variant->text);
    return count;
}

/* The characters that depend on the secret alone when `before` bytes share its first group. */
static struct form base64_form(struct span secret, size_t before)
{
    size_t bytes = before + secret.len;
    struct form form = {
        .is_encoded = true,
        .shares_first = before > 0,
        .shares_last = bytes % 3 != 0,
        .padding = (uint8_t)((3 - bytes % 3) % 3),
        .may_be_escaped = true,
    };
    AUTO_BUF struct buf shifted = {0};
    buf_add(&shifted, span_head(SPAN("  "), before));
    buf_add(&shifted, secret);
    base64_encode(&form.text, buf_span(&shifted));
    buf_truncate(&form.text, bytes * 8 / 6);
    buf_consume(&form.text, (before * 8 + 5) / 6);
    return form;
}

size_t forms_make(struct form forms[FORMS_MAX], struct span secret)
{
    size_t count = 0;

    forms[count] = (struct form){.may_be_escaped = true};
    buf_add(&forms[count++].text, secret);
    count = add_variant(forms, count, " ", "+");

    forms[count] = (struct form){.is_encoded = true};
    hex_encode(&forms[count++].text, secret);
    count = add_variant(forms, count, "abcdef", "ABCDEF");

    for (size_t before = 0; before < 3; before++) {
        forms[count++] = base64_form(secret, before);
        count = add_variant(forms, count, "+/", "-_");
    }
    return count;
}

size_t form_match_escaped(const struct form *form, struct span text, char escape)
{
    struct span rest = text;
    char piece[ESCAPE_PIECE_ROOM];
    bool is_same = true;
    for (struct span wanted = buf_span(&form->text); is_same && wanted.len;) {
        size_t least = MIN(wanted.len, ESCAPE_PIECE);
        size_t len = escape_take_piece(&rest, escape, piece, least);
        is_same = len >= least && len <= wanted.len &&
                  CRYPTO_memcmp(piece, span_take(&wanted, len).ptr, len) == 0;
    }
    explicit_bzero(piece, sizeof piece);
    return is_same ? text.len - rest.len : 0;
}

bool form_is_base64_char(char c)
{
    return ascii_is_alnum(c) || c == '+' || c == '/' || c == '-' || c == '_';
}

static bool is_padding(char c)
{
    return c == '=';
}

/* Takes one character, plain or escaped, if it is a wanted one. */
static bool take_one(struct span *text, bool (*wanted)(char))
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

size_t form_tail(const struct form *form, struct span text)
{
    struct span rest = text;
    if (form->shares_last && take_one(&rest, form_is_base64_char)) {
        for (unsigned left = form->padding; left && take_one(&rest, is_padding);)
            left--;
    }
    return text.len - rest.len;
}
