/* Says whether git holds a file's content. The agent can read such content with git anyway. */
#pragma once

#include "sandbox/git/repository.h"
#include "sandbox/plan/plan.h"

struct tracked {
    const char *path; /* the caller sets this to a real path, and zeroes the rest */
    char *top;        /* of the repository that it lies in, or NULL */
    bool is_tracked;
    bool is_unchanged; /* the index or HEAD has the file's content */
    bool is_unmerged;  /* then `committed` has the file's lines that git holds, and the markers */
    struct buf committed; /* the index's version, if the file is tracked and changed */
};

/*
 * Runs git once for each repository whose index does not answer the question. If git fails, the
 * files count as untracked. `plan` may be NULL if no agent gets the result.
 */
void tracked_look_up(struct tracked *files, size_t count, const struct plan *plan);
void tracked_free(struct tracked *file);
/* Adds the real paths that `git ls-files OPTION` gives at and under the real `path`. */
void tracked_list(const struct repository *repository, const char *option, const char *path,
                  struct strlist *paths);
/* Whether the attributes of the working tree give the real path a filter. */
bool tracked_has_filter(const struct repository *repository, const char *path);

/* Calls `work` on each item, several at a time. It may run git, but not look for repositories. */
void tracked_in_parallel(void (*work)(void *item), void *const *items, size_t count);
