/* Shared by commits.c, which finds and sorts git's files, and commits_merge.c, which merges. */
#pragma once

#include "sandbox/workspace/git_index.h"
#include "sandbox/workspace/git_steps.h"

/* What the copy did to a git directory as a whole. */
enum git_fate {
    FATE_CHANGED,
    FATE_CREATED,
    FATE_REPLACED, /* deleted and made again: the host's stays, and the commits wait */
    FATE_DELETED,  /* the host's stays */
    FATE_REMOVED,  /* a linked worktree that went together with its files */
    FATE_INVALID,  /* git would not have made this */
};

struct git_dir {
    char *path;
    char *top; /* its working tree, if that is known */
    const struct commits_root *root;
    struct git_dir *parent; /* the git directory that it lies in, if any */
    struct git_dir *common; /* its parent if it is a linked worktree's, else itself */
    enum git_fate fate;
    bool is_touched;   /* the layers have something in it */
    bool is_selected;  /* for this apply */
    bool runs_program; /* its unfinished operation would, once it is continued */
    bool follows;      /* the host's HEAD and index become the copy's */
};

struct commits {
    const struct commits_copy *copy;
    struct commits_options options;
    struct table record;       /* struct git_state by path */
    struct git_dir **git_dirs; /* each after its parent */
    size_t git_dir_count;
    struct table by_path;
    struct table pointers; /* from a `.git` file to the struct git_dir that it names */

    struct quarantine *quarantines; /* they hold the files that the steps install */
    size_t quarantine_count;
    struct git_steps steps;
    struct commits_summary summary;
    struct buf brief, full, conflicts;
};

/* Finds or adds the innermost git directory that holds `path`; `*tail` is the path in it. */
struct git_dir *commits_locate(struct commits *commits, const char *path, const char **tail);
bool commits_is_selected(const struct commits *commits, const char *path);
/* Adds the object ids that the files of an unfinished operation mention. */
MUST_USE bool commits_add_operation_ids(const struct layered *directory, struct words *ids,
                                        struct error *err);

/* Adds a line about `git_dir` to the description, or to the conflicts. */
void commits_say(struct commits *commits, const struct git_dir *git_dir, const char *format, ...)
    PRINTF_LIKE(3, 4);
void commits_conflict(struct commits *commits, const struct git_dir *git_dir, const char *format,
                      ...) PRINTF_LIKE(3, 4);

/* Adds the steps and the description for the repository with this common directory. */
MUST_USE bool commits_merge(struct commits *commits, struct git_dir *common, struct error *err);
/* The same for its configuration alone. */
MUST_USE bool commits_merge_config(struct commits *commits, struct git_dir *git_dir,
                                   struct error *err);
