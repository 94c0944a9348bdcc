/*
 * Finds the git directories that a copy has changed, and decides the outcome for each. It also
 * holds the state and the output that the modules of commits.h share.
 */
#pragma once

#include "common/strlist.h"
#include "sandbox/git/git_objects.h"
#include "sandbox/workspace/commits/git_steps.h"

enum commits_protection {
    COMMITS_UNPROTECTED,
    COMMITS_GUARDED_PATH,
    COMMITS_HIDDEN_PATH
};

struct commits_options {
    bool takes_guarded; /* --guarded */
    /* The PATHs, if any. A repository is selected by its .git, or by a directory above that. */
    const struct strlist *paths;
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

#define STASH "refs/stash"
#define WAITING "refs/postern"
#define REPLACE "refs/replace/"
#define SHORT_ID 12

/* The change that the copy made to a git directory as a whole. */
enum git_dir_outcome {
    OUTCOME_CHANGED,
    OUTCOME_CREATED,
    OUTCOME_REPLACED,  /* deleted and made again: the host's stays, and the commits wait */
    OUTCOME_DELETED,   /* the host's stays */
    OUTCOME_REMOVED,   /* a linked worktree that was removed with its files */
    OUTCOME_DISCARDED, /* the user removed it, and the agent has no new commit in it */
    OUTCOME_INVALID,   /* git would not have made this */
};

struct git_dir {
    char *path;
    char *top; /* its working tree, if that is known */
    const struct layered_root *root;
    struct git_dir *parent; /* the git directory that it lies in, if any */
    struct git_dir *common; /* its parent if it is a linked worktree's, else itself */
    enum git_dir_outcome outcome;
    bool is_touched;           /* the layers have something in it */
    bool is_selected;          /* for this apply */
    bool is_operation_guarded; /* its unfinished operation needs --guarded */
    bool follows;              /* the host's HEAD and index become the copy's */
    bool takes_operation;      /* the host gets the copy's unfinished operation too */
};

struct commits {
    const struct layered_copy *copy;
    struct commits_options options;
    struct table record;       /* struct git_state by path */
    struct git_dir **git_dirs; /* each after its parent */
    size_t git_dir_count;
    struct table by_path;
    struct table pointers; /* from a `.git` file to the struct git_dir that it names */
    struct table outdated; /* the paths for which commits_is_outdated is true */

    struct quarantine *quarantines; /* they hold the files that the steps install */
    size_t quarantine_count;
    size_t bytes_read; /* of refs and indexes in the copy */
    struct git_steps steps;
    struct commits_summary summary;
    struct buf brief, full, conflicts;
    struct strlist versions; /* "ID PATH" for each file that the agent committed or staged */
};

/* Finds or adds the innermost git directory that holds `path`; `*tail` is the path in it. */
struct git_dir *commits_locate(struct commits *commits, const char *path, const char **tail);
bool commits_is_selected(const struct commits *commits, const char *path);
/* The protection of an absolute path in a working tree: by its name, or from the options. */
enum commits_protection commits_protection(const struct commits *commits, const char *path,
                                           bool is_link);
/* Records a path that the layers change. False if the path does not belong to git. */
bool commits_add(struct commits *commits, const char *path);
/* Completes the outcome and the selection, once the record is loaded. Parents go first. */
void git_dir_decide(struct commits *commits, struct git_dir *git_dir);
/* Whether the outcome is to be OUTCOME_DISCARDED. It needs commits->record. */
bool git_dir_is_discarded(const struct commits *commits, const struct git_dir *git_dir);
bool git_dir_is_kept(const struct git_dir *git_dir);

/* These add a line about `git_dir`, which may be NULL, to the description or to the conflicts. */
void commits_log(struct commits *commits, const struct git_dir *git_dir, const char *format, ...)
    PRINTF_LIKE(3, 4);
void commits_conflict(struct commits *commits, const struct git_dir *git_dir, const char *format,
                      ...) PRINTF_LIKE(3, 4);

/* For a path for which commits_add was true. The result overrides that of file_names.h. */
enum commits_treatment commits_treatment(const struct commits *commits, const char *path);

/*
 * False if continuing the unfinished operation in this git directory could run a program, or write
 * files or refs that `diff` does not name.
 */
bool commits_is_harmless_operation(const struct layered *directory);
/* False if aborting or finishing the agent's rebase would drop commits of its branch in `refs`. */
bool commits_rebase_matches(const struct git_dir *git_dir, const struct git_state *refs);
/* Adds the object ids that the files of an unfinished operation mention. */
MUST_USE bool commits_add_operation_ids(const struct layered *directory, struct strlist *ids,
                                        struct error *err);
