/*
 * The credential files that the agent may not read, and the text that stands in for each. A file
 * is read only while it is compared or masked, and what was read is wiped (P1).
 */
#pragma once

#include <jansson.h>

#include "policy/policy.h"
#include "sandbox/plan/plan.h"
#include "sandbox/workspace/hidden/remembered.h"

struct hidden_file {
    char *path; /* absolute, with no link in it: a link with a hidden name hides its target */
    char *top;  /* of the repository that it lies in, or NULL */
    enum name_kind kind;
    bool is_remembered; /* nothing but an earlier run hides it */
    bool is_in_index, is_unmerged;
    bool was_untracked;   /* the index lacked it when it was first hidden in this run */
    bool was_merged;      /* it was hidden with no conflict, so the agent can have forged one */
    bool is_tracked;      /* git has another version of it, which stands in */
    struct buf committed; /* that version */
};

/* A zeroed struct hides by name alone, and knows no placeholder. */
struct hidden {
    /* Absolute paths, which the caller adds before anything else. */
    struct strlist show;    /* the user wants these read as they are */
    struct strlist blank;   /* and these empty */
    struct strlist sources; /* secrets are read from these */
    struct strlist configs; /* real paths of repositories' config files, which guards.h masks */
    struct remembered remembered; /* the caller loads it */

    const struct policy *policy; /* borrowed */
    json_t *ready;               /* the broker's READY document, once hidden_fill has had it */
    struct table files;          /* by path */
    struct table includes;       /* the same for the `configs` with credentials that git lacks */
    struct buf ignored;          /* `files`, as patterns for git */
    struct strlist lists;        /* .gitignore files that have a stand-in too (ignore.h) */
    struct strlist protected;    /* the tracked files of `protect` paths, which git skips too */
    time_t began;
    struct strlist skipped; /* the files that git skips for this run (skip_worktree.h) */
    char *state;            /* where those are recorded, once there have been any */
    bool is_index_behind;   /* git's lock kept that from being brought up to date */
};

/*
 * Decides on one path in mid-run, as hidden_cover does: its entry, or NULL if it is not to be
 * hidden. In a live workspace it has git skip a tracked one.
 */
const struct hidden_file *hidden_check(struct hidden *hidden, const struct plan *plan,
                                       const char *path);
/* While `is_index_behind`, call this now and then with the sandbox running. It does not wait. */
void hidden_retry(struct hidden *hidden, const struct plan *plan);
/* The entry for a real path, or NULL. It lasts until that path is decided on again. */
const struct hidden_file *hidden_find(const struct hidden *hidden, const char *path);
/* Whether `show` names the file or link at `path`, whose directory is real. */
bool hidden_is_shown(const struct hidden *hidden, const struct plan *plan, const char *path);

/* Adds the text that stands in for the file. */
void hidden_text(const struct hidden *hidden, const struct hidden_file *file, struct buf *text);

/*
 * At the start: decides on each of `paths`, a survey's `hidden` list and the remembered files. One
 * that is to be hidden gets an entry, an empty late mount and ignore.h. Left out are those that the
 * plan does not show, those of `show` and those whose content git holds; `blank` and `sources` are
 * hidden whatever their names. If git cannot answer, the file is hidden.
 */
MUST_USE bool hidden_cover(struct hidden *hidden, struct plan *plan, const struct strlist *paths,
                           struct error *err);
/* Once the broker is ready: gives those mounts their text, and has git skip tracked files. */
void hidden_fill(struct hidden *hidden, struct plan *plan, struct job *job, json_t *ready);
/*
 * It fails if git could commit the stand-in for a file with a merge conflict.
 *
 * Before the command starts in a private copy, whose first process is `init`: has git there skip
 * each tracked file whose stand-in it would take for an edit, and ignore the untracked ones.
 */
MUST_USE bool hidden_skip_in_copy(const struct hidden *hidden, const struct plan *plan, int init,
                                  struct error *err);
/* Logs one line that names what is hidden, unless nothing is, and one for what git skips. */
void hidden_announce(const struct hidden *hidden, const struct plan *plan);
/* Once the sandbox has ended: logs where git has failed on a hidden or protected file. */
void hidden_review(const struct hidden *hidden, const struct plan *plan);

/* Call it once the run's guard record is gone, so that git skips its files no longer. */
void hidden_free(struct hidden *hidden);
