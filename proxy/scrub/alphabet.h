/*
 * The characters that forms are made of, and the passes over a text that need no more than that.
 * There are only two alphabets, so that the one in use says next to nothing about any secret.
 */
#pragma once

#include "common/span.h"

enum alphabet {
    ALPHABET_KEYS, /* what nearly every key, and every encoding of one, is made of */
    ALPHABET_TEXT, /* all but control characters */
};

/* How many characters at the end of `text` are in the alphabet. */
size_t alphabet_trailing_run(enum alphabet alphabet, struct span text);

/*
 * Calls `visit` for each place where an escape for a character of the alphabet starts, even if its
 * end is cut off, and for some other places that hold '%' or '\\'.
 */
void alphabet_find_escapes(enum alphabet alphabet, struct span text,
                           void (*visit)(void *context, size_t at), void *context);

typedef void alphabet_visit_run(void *context, size_t start, size_t end);

/*
 * Visits each run of the alphabet's characters and line breaks that is `least` bytes or longer and
 * holds a line break, '%', '&' or '\\'. Only such a run can hide a form of that length.
 */
void alphabet_find_runs(enum alphabet alphabet, struct span text, size_t least,
                        alphabet_visit_run *visit, void *context);

/* For tests: keeps to the instructions that every processor has. */
extern bool alphabet_is_portable;
