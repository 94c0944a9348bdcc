/*
 * UTF-8, and keeping other people's text as text where it is shown: in a terminal, in JSON, in a
 * command.
 */
#pragma once

#include "common/buf.h"

#define UTF8_MAX 4
#define TEXT_ESCAPE_GROWTH 4
#define TEXT_NOT_UTF8 0xfffdUL

/*
 * Takes one character in its shortest form (RFC 3629). If none starts here, it takes one byte,
 * gives TEXT_NOT_UTF8 and returns false.
 */
bool utf8_take(struct span *cursor, uint32_t *code);
/* Returns the length. A lone surrogate is encoded like any other number up to 0x10ffff. */
size_t utf8_write(char out[UTF8_MAX], uint32_t code);
void utf8_add(struct buf *out, uint32_t code);

static inline bool utf16_is_high(uint32_t unit)
{
    return unit >= 0xd800 && unit < 0xdc00;
}

static inline bool utf16_is_low(uint32_t unit)
{
    return unit >= 0xdc00 && unit < 0xe000;
}

static inline uint32_t utf16_join(uint32_t high, uint32_t low)
{
    return 0x10000 + ((high & 0x3ff) << 10 | (low & 0x3ff));
}

/* As utf8_take, for UTF-16. On failure it takes one code unit. */
bool utf16_take(struct span *cursor, bool is_big_endian, uint32_t *code);

/* As utf8_take, but it gives the bytes that it took. */
struct span text_take_character(struct span *cursor, unsigned long *code);
/* False for controls, for invisible and direction-changing characters, and for TEXT_NOT_UTF8. */
bool text_is_visible(unsigned long code);

/* The no-break, wide and zero-width spaces that come with text pasted from a web page. */
bool text_is_odd_space(uint32_t code);
bool text_has_odd_space(struct span text);
/* Adds the text with plain spaces in place of those, and without the zero-width ones. */
void text_add_plain_spaces(struct buf *out, struct span text);
bool text_is_curly_quote(uint32_t code);
bool text_has_curly_quote(struct span text);

/*
 * Copies `text` with \xNN in place of controls, invisible and direction-changing characters, and
 * bytes that are not UTF-8. `out` has room for TEXT_ESCAPE_GROWTH times its length. Returns the
 * number of bytes written.
 */
size_t text_escape(char *out, struct span text);
void text_add_escaped(struct buf *out, struct span text);

/* Adds a JSON string, with its quotes, in ASCII. A byte that is not UTF-8 becomes U+FFFD. */
void text_add_json(struct buf *out, struct span text);

/* Adds one word for a POSIX shell, quoted if it needs to be. */
void text_add_shell(struct buf *out, struct span text);
