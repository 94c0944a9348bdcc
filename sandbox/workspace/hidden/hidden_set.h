/*
 * Decides which files are hidden (P1). A file is read only while it is compared or masked, and the
 * bytes that were read are wiped.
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
    bool is_remembered; /* it is hidden only because an earlier run hid it */
    bool is_in_index, is_unmerged;
    bool was_untracked;   /* the index lacked it when it was first hidden in this run */
    bool was_merged;      /* it had no conflict when hidden, so a conflict may be forged */
    bool is_tracked;      /* git has another version, which serves as the stand-in */
    struct buf committed; /* that version */
};

/* A zeroed struct hides by name alone, and knows no placeholder. */
struct hidden {
    /* Absolute paths, which the caller adds before anything else. */
    struct strlist show;          /* the user wants these read as they are */
    struct strlist blank;         /* and these empty */
    struct strlist sources;       /* secrets are read from these */
    struct strlist configs;       /* real paths of git's config files, which guard_config.h masks */
    struct remembered remembered; /* the caller loads it */

    const struct policy *policy; /* borrowed */
    json_t *ready;               /* the broker's READY document, once hidden_fill has had it */
    struct table files;          /* by path */
    struct table includes;       /* the same for the `configs` with credentials that git lacks */
    struct buf ignored;          /* `files`, as patterns for git */
    struct strlist lists;        /* the .gitignore files that ignore_lists.h has extended */
    struct strlist protected;    /* the tracked files of `protect` paths, which git skips too */
    time_t began;
    struct strlist skipped; /* the files that git skips for this run (skip_worktree.h) */
    char *state;            /* the state directory, once any file has been skipped */
    bool is_index_behind;   /* git's lock kept `skipped` from being brought up to date */
};

/*
 * Gives each of `paths` that is to be hidden an entry, in place of its old one. A file is not
 * hidden if the plan does not show it, if `show` names it, or if git holds its content. The files
 * of `blank` and `sources` are hidden whatever their names. If git cannot answer, a file is hidden.
 */
MUST_USE bool hidden_set_decide(struct hidden *hidden, const struct plan *plan,
                                const struct strlist *paths, struct error *err);
/* Fills `includes` from `configs`, and remembers those files for later runs. */
MUST_USE bool hidden_set_add_includes(struct hidden *hidden, const struct plan *plan,
                                      struct error *err);
/* The entries, shallowest first and followed by NULL. For mem_free. */
ALLOCATES const struct hidden_file **hidden_set_list(const struct hidden *hidden);
/* The entry for a real path, or NULL. It is valid until that path is decided on again. */
const struct hidden_file *hidden_find(const struct hidden *hidden, const char *path);

/* Whether `show` names the file or link at `path`, whose directory is real. */
bool hidden_is_shown(const struct hidden *hidden, const struct plan *plan, const char *path);
/* The plan's mask or text mount at exactly this real path, or NULL. */
const struct mount *hidden_find_mask(const struct plan *plan, const char *real);
/* Adds the paths as a list for the user to read. */
void hidden_format_paths(struct buf *line, const struct plan *plan, const struct strlist *paths);
void hidden_file_free(void *pointer);
