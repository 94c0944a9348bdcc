/* What editors, web pages and fingers do to text on its way into a rule or a policy file. */
#pragma once

#include "common/buf.h"

/* Adds UTF-8 text with a plain space for each wide or non-breaking one, and no zero-width ones. */
void typed_add_plain(struct buf *out, struct span text);

/* Whether the text holds a curly quotation mark. */
bool typed_has_smart_quote(struct span text);

/* Finds the word that was most likely meant. Start with {.typed = ...}, and offer each word. */
struct spelling_guess {
    struct span typed;
    const char *best; /* NULL while no word is close */
    size_t slips;     /* letters added, lost, changed or swapped; case is not counted */
};

void spelling_offer(struct spelling_guess *guess, const char *word);
/* Whether one letter is wrong, missing or extra, or two are swapped. It takes linear time. */
bool spelling_is_one_edit(struct span a, struct span b);
