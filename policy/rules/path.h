/*
 * Paths and their patterns. Servers disagree on what a path means, so a path has several readings:
 * a strict match holds under all of them, and a generous match under any. Matching allocates
 * nothing and takes time in proportion to the two lengths.
 */
#pragma once

#include "common/buf.h"
#include "common/error.h"

enum strictness {
    MATCH_STRICT, /* for allow */
    MATCH_LOOSE,  /* for deny and ask */
};

struct path {
    struct span text; /* borrowed; it starts with a slash */
    unsigned doubts;  /* the ways in which servers may read it differently */
};

struct path path_of(struct span text);

static inline bool path_is_deep_wildcard(struct span segment)
{
    return span_equal(segment, SPAN("**"));
}

/* Takes one character of a segment, through any number of layers of percent-encoding. */
int path_take_fully_decoded(struct span *cursor);

/* `.` or `..` as a segment, in any spelling and under any reading. */
bool path_has_dot_segment(struct span text);

bool path_matches(const struct path *pattern, const struct path *path, enum strictness strictness);
/* An empty pattern stands for any path; this spells that out. */
const struct path *path_or_everything(const struct path *pattern);
/* Whether `outer` strictly matches all that the pattern `inner` does. It errs towards no. */
bool path_covers(const struct path *outer, const struct path *inner);
/* Whether some path could match both patterns strictly. It errs towards yes. */
bool path_overlaps(const struct path *a, const struct path *b);

/* What a rule is for decides how its text is read. */
enum rule_use {
    RULE_GRANTS,
    RULE_RESTRICTS, /* deny and ask: a final slash stands for all below */
    RULE_SAVED,     /* a grant's canonical text, from any release: nothing in it is a mistake */
};

/*
 * Checks a path as it was typed in a rule. Adds its canonical form to `text`, and the same without
 * quoting, which is what matches, to `pattern`, which must be empty.
 */
MUST_USE bool path_add_pattern(struct buf *text, struct buf *pattern, struct span typed,
                               enum rule_use use, struct error *err);
/* Whether a canonical text ends like /admin.*, which is valid, but may be meant as a regex. */
bool path_ends_doubtfully(struct span text);
/* Adds what to type for just this path, or this segment. */
void path_add_literal(struct buf *out, struct span text);

/*
 * Bounds all matching from now until the next call, so that many slow rules together cannot stall
 * the caller. Once the steps are spent, every match fails closed. At first there is no bound.
 */
void path_allow_steps(int64_t steps);
/* A step is a few nanoseconds: one character compared, or so many bytes passed over. */
#define PATH_BYTES_PER_STEP 4
/* Counts other work on a path against the same bound. False if the steps are spent. */
bool path_spend_steps(size_t steps);
/* It is below 0 if more than was allowed has been spent. */
int64_t path_steps_left(void);
/* How many matches have run out of steps. Nothing may be granted on a search that raises it. */
uint64_t path_overruns(void);
