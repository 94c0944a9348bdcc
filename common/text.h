/* Keeps other people's text as text where it is shown: in a terminal, in JSON, in a command. */
#pragma once

#include "common/buf.h"

#define TEXT_ESCAPE_GROWTH 4
#define TEXT_NOT_UTF8 0xfffdUL

/* Takes one character. If none starts here, it takes one byte and gives TEXT_NOT_UTF8. */
struct span text_take_character(struct span *cursor, unsigned long *code);
/* False for controls, for invisible and direction-changing characters, and for TEXT_NOT_UTF8. */
bool text_is_visible(unsigned long code);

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
