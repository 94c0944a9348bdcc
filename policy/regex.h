/* Regular expressions over bytes, for text that comes in pieces. PCRE2 interprets them. */
#pragma once

#include "common/error.h"
#include "common/span.h"

#define REGEX_LENGTH_MAX (4 * KIB)
/* How many bytes one match may look at. */
#define REGEX_REACH_MAX KIB
/* How often PCRE2 may backtrack from one starting point. */
#define REGEX_STEPS_MAX 10000

struct regex;

/* Whether a user's expression is valid, cannot match empty text, and has a bounded reach. */
MUST_USE bool regex_check(struct span source, struct error *err);

/* NULL if it is not valid. An anchored one is tried only where the search starts. */
MUST_USE struct regex *regex_compile(struct span source, bool is_anchored, struct error *err);
void regex_free(struct regex *regex);

enum regex_result {
    REGEX_ABSENT,
    REGEX_UNDECIDED, /* it depends on what follows `text` */
    REGEX_FOUND,
    REGEX_GAVE_UP,
};

/* Searches from `start`, looking behind it if need be. `*match` is set if undecided or found. */
enum regex_result regex_search(const struct regex *regex, struct span text, size_t start,
                               bool is_whole, struct span *match);
