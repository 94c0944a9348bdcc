/* What is wrong with a policy file, and where. A zeroed struct with a `path` is an empty list. */
#pragma once

#include "common/error.h"
#include "common/span.h"

#define DIAGNOSTICS_KEPT_MAX 50

/* Both count from 1; a column counts characters. */
struct position {
    unsigned line, column;
};

/* For what comes from a flag, whose name then stands where the file's would. */
#define POSITION_NONE ((struct position){0, 0})

struct diagnostics {
    const char *path;   /* borrowed */
    struct error *kept; /* each "FILE:LINE:COLUMN: what is wrong; how to mend it" */
    size_t kept_count, total;
};

/* Returns false. The text is escaped for a terminal; it must hold no secret. */
bool diagnostics_add(struct diagnostics *diagnostics, struct position at, const char *format, ...)
    PRINTF_LIKE(3, 4);
void diagnostics_free(struct diagnostics *diagnostics);
#define AUTO_DIAGNOSTICS AUTO(diagnostics_free)

/* The arguments for a "%.*s" that shows a name from the file, which may be of any length. */
#define NAME_ARGS(span) SPAN_ARGS(span_head(span, 128))
