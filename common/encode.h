/* Hex, base64 and percent encoding. Each function adds its result to `out`. */
#pragma once

#include "common/buf.h"

/* The lower-case digit for the low four bits. */
static inline char hex_digit(unsigned bits)
{
    return "0123456789abcdef"[bits & 15];
}

/* The value of a hex digit in either case, or -1. */
static inline int hex_value(char c)
{
    if (ascii_is_digit(c))
        return c - '0';
    c = ascii_lower(c);
    return c >= 'a' && c <= 'f' ? c - 'a' + 10 : -1;
}

static inline bool hex_is_digit(char c)
{
    return hex_value(c) >= 0;
}

void hex_encode(struct buf *out, struct span bytes);
MUST_USE bool hex_decode(struct buf *out, struct span text);

static inline bool base64_is_padding(char c)
{
    return c == '=';
}

/* The standard alphabet, padded. */
void base64_encode(struct buf *out, struct span bytes);
/* The URL-safe alphabet, not padded. */
void base64url_encode(struct buf *out, struct span bytes);
/* Takes the standard alphabet, padded or not, and nothing else. */
MUST_USE bool base64_decode(struct buf *out, struct span text);

/* A character that never needs an escape in a URL (RFC 3986 2.3). */
static inline bool percent_is_unreserved(char c)
{
    return ascii_is_alnum(c) || c == '-' || c == '.' || c == '_' || c == '~';
}

/* The byte that a %XX at the start of `text` stands for, or -1 if none is there. */
static inline int percent_value(struct span text)
{
    if (text.len < 3 || text.ptr[0] != '%')
        return -1;
    int high = hex_value(text.ptr[1]);
    int low = hex_value(text.ptr[2]);
    return high < 0 || low < 0 ? -1 : high * 16 + low;
}

/* Escapes all but unreserved characters. */
void percent_encode(struct buf *out, struct span bytes);
/* A '%' that starts no escape stays as it is. */
void percent_decode(struct buf *out, struct span text);
/* The same for a part of a form, in which '+' stands for a space. */
void percent_decode_form(struct buf *out, struct span text);
/* Decodes only what needs no escape, which keeps a URL's meaning and lets no escape hide a token.
 */
void percent_decode_unreserved(struct buf *out, struct span text);
