/* The options and results of commits.h, which its lower modules need too. */
#pragma once

#include "common/strlist.h"

enum commits_protection {
    COMMITS_UNPROTECTED,
    COMMITS_GUARDED_PATH,
    COMMITS_HIDDEN_PATH
};

struct commits_options {
    bool takes_guarded;          /* --guarded */
    bool is_partial;             /* PATHs were given: only repositories in `paths` are compared */
    const struct strlist *paths; /* a repository is selected by its .git, or a directory above it */
    /*
     * Says whether a path of a working tree, or a parent, is protected for more than its name.
     * `is_link` is true for a link or submodule. It may be NULL. Only commits_compare calls it.
     */
    enum commits_protection (*protection)(void *context, const char *path, bool is_link);
    void *context;
};

enum commits_treatment {
    COMMITS_ORDINARY, /* not git's, or harmless: apply it like any file or directory */
    COMMITS_SKIP,     /* neither show nor apply it, but look at its contents */
    COMMITS_GUARDED,  /* show it, and apply it only with --guarded */
};

struct commits_summary {
    size_t commits;   /* that the host lacks */
    size_t changes;   /* refs, HEADs, indexes and configurations that `apply` would change */
    size_t guarded;   /* changes that need --guarded and are not taken */
    size_t conflicts; /* if there is one, commits_prepare fails */
};
