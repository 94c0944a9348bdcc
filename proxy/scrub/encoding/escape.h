/* Reads percent, JSON and HTML escapes. The common ones are inline, for speed. */
#pragma once

#include "common/encode.h"

/* The longest escape is \uXXXX for one byte. */
#define ESCAPE_GROWTH 6

struct escape {
    uint32_t bytes; /* the bytes that it stands for, the first one lowest */
    uint8_t count;  /* of those bytes; 0 if the text has no whole, valid escape */
    uint8_t length; /* in the text */
};

/* A \uXXXX, or two that are a surrogate pair. */
struct escape escape_read_unicode(struct span text);
/* A character reference with its ';': by number, or by name if it is of ASCII punctuation. */
struct escape escape_read_html(struct span text);

/*
 * Reads a percent or JSON escape at the start of `text`. A secret holds no control character, so
 * \n, \t and the like (RFC 8259 7) are not read.
 */
static inline struct escape escape_read(struct span text)
{
    if (text.len >= 2 && text.ptr[0] == '\\') {
        char c = text.ptr[1];
        return c == '"' || c == '\\' || c == '/' ? (struct escape){(uint8_t)c, 1, 2}
                                                 : escape_read_unicode(text);
    }
    int byte = percent_value(text);
    return byte < 0 ? (struct escape){0} : (struct escape){(uint32_t)byte, 1, 3};
}

/* This many bytes are unescaped at a time. The last escape may give three more. */
#define ESCAPE_PIECE 32
#define ESCAPE_PIECE_ROOM (ESCAPE_PIECE + 3)

/*
 * Takes text, undoing escapes of one kind, until `out` has `wanted` bytes, ESCAPE_PIECE at most.
 * Returns how many it has, which is fewer at the text's end or at a bad escape.
 */
size_t escape_take_piece(struct span *text, char kind, char out[ESCAPE_PIECE_ROOM], size_t wanted);

/* Takes one character, plain or escaped, if it is a wanted one. */
bool escape_take_if(struct span *text, bool (*wanted)(char));

/* Takes one byte as it is, or an escape if `text` starts with `kind`, which is '%' or '\\'. */
static inline struct escape escape_take(struct span *text, char kind)
{
    if (text->len == 0)
        return (struct escape){0};
    struct escape next =
        text->ptr[0] == kind ? escape_read(*text) : (struct escape){(uint8_t)text->ptr[0], 1, 1};
    *text = span_make(text->ptr + next.length, text->len - next.length);
    return next;
}
