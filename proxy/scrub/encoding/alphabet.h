/*
 * The characters that an echoed secret can be made of, escapes included. There are only two
 * alphabets, so the one in use says next to nothing about any secret.
 */
#pragma once

#include "common/span.h"

enum alphabet {
    ALPHABET_KEYS = 1, /* enough for nearly every API key, and for every encoding of one */
    ALPHABET_TEXT = 2, /* all but control characters */
};

bool alphabet_has(enum alphabet alphabet, char c);

/* How many characters at the end of `text` are in the alphabet. */
size_t alphabet_trailing_run(enum alphabet alphabet, struct span text);

/*
 * Takes text up to the end of the next run of the alphabet's characters and line breaks that is at
 * least `least` bytes long, and returns that run. It is empty if there is none.
 */
struct span alphabet_take_run(enum alphabet alphabet, struct span *cursor, size_t least);
