/* What the files of this module share. commits.h says what each of them does. */
#pragma once

#include "sandbox/git/git_config.h"
#include "sandbox/git/git_index.h"
#include "sandbox/workspace/commits/git_steps.h"

#define STASH "refs/stash"
#define WAITING "refs/postern"
#define REPLACE "refs/replace/"
#define SHORT_ID 12

/* What the copy did to a git directory as a whole. */
enum git_fate {
    FATE_CHANGED,
    FATE_CREATED,
    FATE_REPLACED,  /* deleted and made again: the host's stays, and the commits wait */
    FATE_DELETED,   /* the host's stays */
    FATE_REMOVED,   /* a linked worktree that went together with its files */
    FATE_DISCARDED, /* the user has removed it, and the agent has no commit that is new in it */
    FATE_INVALID,   /* git would not have made this */
};

struct git_dir {
    char *path;
    char *top; /* its working tree, if that is known */
    const struct commits_root *root;
    struct git_dir *parent; /* the git directory that it lies in, if any */
    struct git_dir *common; /* its parent if it is a linked worktree's, else itself */
    enum git_fate fate;
    bool is_touched;           /* the layers have something in it */
    bool is_selected;          /* for this apply */
    bool is_operation_guarded; /* its unfinished operation needs --guarded */
    bool follows;              /* the host's HEAD and index become the copy's */
    bool takes_operation;      /* and so does its unfinished operation */
};

struct commits {
    const struct commits_copy *copy;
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

enum action {
    ACTION_NONE,
    ACTION_SET,  /* or delete */
    ACTION_WAIT, /* under another name */
    ACTION_KEEP, /* the host's ref, which the agent deleted */
    ACTION_GUARDED,
};

struct ref_change {
    const char *name, *host, *copy;
    enum action action;
    const char *reason; /* why it waits or is kept */
    char *waiting;      /* the ref under which it waits */
};

/* The three sides of one git directory: the record, the copy and the host. */
struct worktree {
    struct git_dir *git_dir;
    struct git_state *base, no_record, copy, host;
    bool is_in_copy;                   /* the agent could work in it */
    bool is_ahead;                     /* the host's HEAD stays, and lacks commits of the copy's */
    struct git_index staged, unstaged; /* what the index is to hold, and holds on the host */
    struct strlist conflicts;
    struct git_index committed; /* what the copy's HEAD has, if that was needed */
    struct git_index held;      /* what guarded paths get in place of what the agent staged */
    struct strlist hidden;      /* the hidden files that the agent added to the index */
    char *waiting;              /* the ref under which the agent's detached HEAD waits */
    struct git_merge configs[GIT_FILE_COUNT];
    struct buf settled[GIT_FILE_COUNT]; /* the index and the config files, less what still needs
                                           --guarded */
};

/* One repository with its worktrees. */
struct merge {
    struct commits *commits;
    struct git_dir *common;
    struct quarantine *quarantine;
    struct worktree **worktrees; /* the common directory's own is the first */
    size_t worktree_count;
    struct strlist names;
    struct ref_change *refs;
    size_t ref_count;
    struct buf stash; /* the reflog that the host is to have */
    struct strlist new_stashes;
    size_t dropped_stashes;
    size_t lfs_objects;
    struct git_wanted wanted;
    struct git_state result; /* the host's refs, as far as they are decided */
};

/* commits.c */

/* Finds or adds the innermost git directory that holds `path`; `*tail` is the path in it. */
struct git_dir *commits_locate(struct commits *commits, const char *path, const char **tail);
bool commits_is_selected(const struct commits *commits, const char *path);
/* Of an absolute path in a working tree: by its name, or as the caller says. */
enum commits_protection commits_protection(const struct commits *commits, const char *path,
                                           bool is_link);
/* Whether it is to get FATE_DISCARDED. It needs commits->record. */
bool git_dir_is_discarded(const struct commits *commits, const struct git_dir *git_dir);
bool git_dir_is_kept(const struct git_dir *git_dir);
/* Whether a linked worktree's directory and its `.git` file name each other, as git makes them. */
bool git_dir_is_sound_worktree(const struct commits *commits, const struct git_dir *git_dir);

/* commits_resume.c */

/* `states` has what the host has. What the copy cannot follow is put back as commits->record has
 * it. */
MUST_USE bool commits_resume(struct commits *commits, struct table *states, struct error *err);

/* commits_files.c */

/* False if continuing the unfinished operation in this git directory could run a program, or write
 * files or refs that `diff` does not name. */
bool commits_is_harmless_operation(const struct layered *directory);
/* False if aborting or finishing the agent's rebase would drop what its branch has in `refs`. */
bool commits_rebase_matches(const struct git_dir *git_dir, const struct git_state *refs);
/* Adds the object ids that the files of an unfinished operation mention. */
MUST_USE bool commits_add_operation_ids(const struct layered *directory, struct strlist *ids,
                                        struct error *err);

/* commits_merge.c */

/* Adds the steps and the description for the repository with this common directory. */
MUST_USE bool commits_merge(struct commits *commits, struct git_dir *common, struct error *err);
/* The commit that HEAD is at, or NULL. */
const char *merge_copy_commit(const struct merge *merge, const struct worktree *worktree);
const char *merge_host_commit(const struct merge *merge, const struct worktree *worktree);
/* Whether the copy is on another branch or commit than the record. */
bool merge_agent_moved(const struct merge *merge, const struct worktree *worktree);
/* The value of the host's HEAD after the apply. */
const char *worktree_final_head(const struct worktree *worktree);

/* commits_index.c */

/* Fills the worktree's `staged`, `unstaged`, `conflicts`, `held` and `hidden`. */
MUST_USE bool merge_index(struct merge *merge, struct worktree *worktree, struct error *err);
/* P7: `committed` is read before quarantine_verify, from objects that may hide the host's. */
MUST_USE bool merge_check_committed(const struct merge *merge, const struct worktree *worktree,
                                    struct error *err);

/* commits_plan.c */

MUST_USE bool merge_plan(struct merge *merge, struct error *err);
MUST_USE bool merge_plan_config(struct commits *commits, struct worktree *worktree,
                                enum git_file file, struct error *err);
/* Call it last, since it changes the worktrees' `base`. */
void merge_advance_record(struct merge *merge, const struct worktree *worktree);

/* commits_describe.c */

MUST_USE bool merge_describe(struct merge *merge, struct error *err);
void merge_describe_config(struct commits *commits, const struct worktree *worktree,
                           enum git_file file);
/* Adds a line about `git_dir`, which may be NULL, to the description, or to the conflicts. */
void commits_say(struct commits *commits, const struct git_dir *git_dir, const char *format, ...)
    PRINTF_LIKE(3, 4);
void commits_conflict(struct commits *commits, const struct git_dir *git_dir, const char *format,
                      ...) PRINTF_LIKE(3, 4);
