/*
 * Paths and their patterns. Servers disagree on what a path means, so a path has several readings
 * (segment.h). A strict match holds under all of them, and a loose match under any. So an allow
 * rule grants nothing that some server reads otherwise, and no spelling escapes a deny rule (P3).
 */
#pragma once

#include "common/error.h"
#include "common/span.h"

/*
 * Bounds the work of matching, since an agent writes both paths and, in scopes, rules. A step is a
 * few nanoseconds: one character compared, or a few bytes skipped. Once the budget is exhausted,
 * every strict match fails and every loose match holds (P7).
 */
struct match_budget {
    int64_t steps_left; /* below 0 if more than the budget has been spent */
    bool is_exhausted;  /* the steps are spent, or one match has reached its own limit */
};

/* For the operator's own input. Each single match is still bounded. */
#define UNLIMITED_BUDGET (&(struct match_budget){INT64_MAX})

/* False if the budget is exhausted. */
static inline bool match_budget_spend(struct match_budget *budget, size_t steps)
{
    budget->steps_left -= (int64_t)steps;
    budget->is_exhausted |= budget->steps_left <= 0;
    return !budget->is_exhausted;
}

enum strictness {
    MATCH_STRICT, /* for allow */
    MATCH_LOOSE,  /* for deny and ask */
};

struct path {
    struct span text;     /* borrowed; it starts with a slash. An empty pattern matches any path. */
    unsigned ambiguities; /* the readings that may split it differently */
};

struct path path_parse(struct span text);

static inline bool path_is_deep_wildcard(struct span segment)
{
    return span_equal(segment, SPAN("**"));
}

/* Takes one character of a segment, through any number of layers of percent-encoding. */
int path_take_fully_decoded(struct span *cursor);

/* `.` or `..` as a segment, in any spelling and under any reading. */
bool path_has_dot_segment(struct span text);

bool path_matches(const struct path *pattern, const struct path *path, enum strictness strictness,
                  struct match_budget *budget);
/* Whether `outer` strictly matches every path that the pattern `inner` does. It errs towards no. */
bool path_covers(const struct path *outer, const struct path *inner, struct match_budget *budget);
/* Whether some path could match both patterns strictly. It errs towards yes. */
bool path_overlaps(const struct path *a, const struct path *b);
