/* What the files behind guard_review.h share. */
#pragma once

#include "sandbox/view/fs_scan.h"
#include "sandbox/workspace/copy/copy.h"
#include "sandbox/workspace/review/guard_review.h"

#define REVIEW_LINES_MAX 20
#define REVIEW_SUFFIX_LENGTH 8

struct review {
    struct guard_record *guards;
    struct copy *copy;         /* made for the first change that is held */
    struct fs_scan survey;     /* of the roots as they are now */
    struct table repositories; /* git directories whose settings are dealt with */
    struct table covered;      /* guards, by the identity of what they covered */
    struct table seen;         /* new paths that are dealt with */
    struct strlist links;      /* copies of the links to private git configs */
    struct strlist opened;     /* "MODE PATH" of each directory that the agent had closed */
    const char *root;          /* the one that is being searched */
    bool has_moved_up;         /* in this search */
    time_t died;               /* for a run that was killed: later changes are the user's */
    size_t lines;
    bool has_put_back;  /* a held change was made on the host's side, and so may be the user's */
    bool keeps_private; /* some of the agent's work is only in the private copies */
};

/* guard_review.c */

/* `path` as the user knows it: relative, if it is in the workspace. */
const char *review_shown_path(const struct review *review, const char *path);
/* Logs that a change to `path` is held. */
void review_report(struct review *review, const char *path, const char *what);
/* Makes `review->copy`, unless it is there. */
MUST_USE bool review_open_copy(struct review *review, struct error *err);
/* Lets us change a directory that the agent has made read-only. */
void review_make_writable(int directory);
/*
 * Puts `name` of the tree at `top` back as `saved` has it, and holds what was there. That is first
 * renamed to a name that nothing runs, so the host is safe whatever fails after it.
 */
void review_put_back(struct review *review, const struct saved *saved, const char *top,
                     const char *name);
/* False unless `path` is a regular file that can be read. */
bool review_read_file(const char *path, struct saved *file);

/* guard_review_config.c */

/* Whether all of a new git config would be merged. */
bool review_is_harmless_config(const char *path);
/* A git config that the agent could write on the host keeps only its harmless changes. */
void review_shared_config(struct review *review, const char *path, const struct saved *user);
/* Whether the merge of its private config will make `top` the working tree of `git_dir`. */
bool review_will_move_worktree(const struct review *review, const char *git_dir, const char *top);
/* Merges the harmless changes in the copy at `private` into the host's file, and holds the rest. */
MUST_USE bool review_merge_config(struct review *review, const struct guard *guard,
                                  const char *private, struct error *err);

/* guard_review_removed.c */

/* Whether `name` of the directory `fd` is a link to a private git config, which leads nowhere here.
 */
bool review_is_config_link(int fd, const char *name);
/* Replaces each of `review->links` with the config that it stood for. */
void review_resolve_links(struct review *review);
/* Saves the user's version of what the agent removed, and that could not be put back. */
void review_keep_removed(struct review *review);

/* guard_review_host.c */

void review_host(struct review *review);
/* Gives the directories that review_host had to open their modes back. */
void review_close_directories(const struct review *review);
