/* Suggests the word that a typo was meant to be. Letter case does not count. */
#pragma once

#include "common/span.h"

/* Start with {.typed = ...}, and offer each known word. */
struct spelling_guess {
    struct span typed;
    const char *best; /* NULL while no word is close */
    size_t distance;  /* of `best`: letters added, lost, changed or swapped */
};

void spelling_offer(struct spelling_guess *guess, const char *word);
/* Whether one letter is wrong, missing or extra, or two are swapped. It takes linear time. */
bool spelling_is_one_edit(struct span a, struct span b);
