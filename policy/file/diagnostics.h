/* The errors in a policy file. The loader goes on after each, so that one run finds them all. */
#pragma once

#include "common/error.h"
#include "common/span.h"

#define DIAGNOSTICS_KEPT_MAX 50

/* Both count from 1; a column counts characters. Zeroed, it stands for a flag, which has none. */
struct position {
    unsigned line, column;
};

/* A zeroed struct is an empty list. */
struct diagnostics {
    struct error *kept; /* each "FILE:LINE:COLUMN: cause; fix" */
    size_t kept_count, total;
};

/* Adds `cause`, escaped for a terminal, unless the list has it at that position already. */
void diagnostics_add(struct diagnostics *diagnostics, const char *file, struct position at,
                     const struct error *cause);
/* Fails with the first error, if there is one. */
MUST_USE bool diagnostics_check(const struct diagnostics *diagnostics, struct error *err);
/* Leaves an empty list. */
void diagnostics_free(struct diagnostics *diagnostics);
#define AUTO_DIAGNOSTICS AUTO(diagnostics_free)

/* The arguments for a "%.*s" that shows a name from the file, which may be of any length. */
#define NAME_ARGS(span) SPAN_ARGS(span_head(span, 128))
