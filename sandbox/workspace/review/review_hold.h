/* The state of one review, and its basic step: hold a change and restore the user's version. */
#pragma once

#include "sandbox/view/fs_scan.h"
#include "sandbox/workspace/copy/copy.h"
#include "sandbox/workspace/guard/guard_record.h"

#define REVIEW_LINES_MAX 20
#define REVIEW_SUFFIX_LENGTH 8

struct review {
    struct guard_record *guards;
    struct copy *copy;         /* made for the first change that is held */
    struct fs_scan scan;       /* of the roots as they are now */
    struct table repositories; /* git directories whose settings are reviewed */
    struct table covered;      /* guards, by the file_id of the guarded file */
    struct table seen;         /* new paths that are reviewed */
    struct strlist links;      /* copies of the links to private git configs */
    struct strlist opened;     /* "MODE PATH" of each directory that the agent had closed */
    const char *root;          /* the one that is being searched */
    bool has_moved_up;         /* this scan has moved a directory that was too deep */
    time_t died;               /* for a run that was killed: later changes are the user's */
    size_t lines;
    bool has_restored;  /* a held change was made on the host, and so may be the user's */
    bool keeps_private; /* some of the agent's work is only in the private copies */
};

/* Logs that a change to `path` is held. */
void review_report(struct review *review, const char *path, const char *what);
/* Creates `review->copy`, unless it exists. */
MUST_USE bool review_open_copy(struct review *review, struct error *err);
/* held_changes_add, in that copy. */
MUST_USE bool review_hold(struct review *review, const char *path, const char *source,
                          struct error *err);
/*
 * Restores `name` of the tree at `top` from `saved`, and holds the file that was there. That file
 * is first renamed to a name that nothing runs, so the host is safe whatever fails afterwards.
 */
void review_restore(struct review *review, const struct saved_tree *saved, const char *top,
                    const char *name);

/* Merges the harmless changes to git's config files after a live run, and holds the others. */

/* Whether the allowlist accepts every setting of a new git config. */
bool review_is_harmless_config(const char *path);
/* Leaves only the harmless changes in a git config that the agent could write on the host. */
void review_shared_config(struct review *review, const char *path, const struct saved_tree *user);
/* Whether the merge of its private config will make `top` the working tree of `git_dir`. */
bool review_will_move_worktree(const struct review *review, const char *git_dir, const char *top);
/* Merges the harmless changes in the copy at `private` into the host's file, and holds the rest. */
MUST_USE bool review_merge_config(struct review *review, const struct guard *guard,
                                  const char *private, struct error *err);
