/* Asks git which of some files it holds, where the agent could ask it the same. */
#pragma once

#include "common/buf.h"
#include "sandbox/plan.h"

/* Of one file. A larger one counts as untracked. */
#define TRACKED_SIZE_MAX (4 * MIB)

struct tracked {
    const char *path; /* the caller sets this to a real path, and zeroes the rest */
    char *top;        /* of the repository that it lies in, or NULL */
    bool is_tracked;
    bool is_unchanged;    /* the index or HEAD has what the file has */
    struct buf committed; /* what the index has, if the file is tracked and changed */
};

/* Runs git once for each repository. Where it cannot answer, the files count as untracked. */
void tracked_look_up(struct tracked *files, size_t count, const struct plan *plan);
void tracked_free(struct tracked *file);

/* Adds the contents of a regular file. It follows no link, and never waits for a pipe. */
bool tracked_read(const char *path, struct buf *out);
