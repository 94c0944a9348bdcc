/*
 * What is kept of the home directory, in STATE/home-paths/1/ID/:
 *
 *   workspace, agent    whose it is
 *   mode                how its runs get the workspace: write, copy, read or none
 *   directories/NAME    a kept directory, under its percent-encoded path. Each is mounted.
 *   files/PATH          a kept file. It is copied in and out, because tools replace files.
 *   applied/PATH        what Postern last merged into a file that lasts: see home_files.h
 *   left-out            what the user has been told is not imported, one thing on each line
 *
 * An agent can write only inside each of `directories`, so no path here leads through an agent's
 * link. Runs share a lock on the ID's directory, and a removal needs it alone.
 */
#pragma once

#include "common/json.h"
#include "policy/policy.h"
#include "sandbox/plan/plan.h"

#define KEEP_FILES "files"
#define KEEP_APPLIED "applied"
#define KEEP_LEFT_OUT "left-out"

struct keep {
    char *store; /* the ID's directory, or NULL if nothing is kept */
    int lock;
    struct strlist directories, files; /* under the home directory */
    struct strlist undecided;          /* the files that this run may make directories instead */
};

/* Opens the store, and adds the mounts of its directories. It comes after all other mounts. */
MUST_USE bool keep_plan(struct keep *keep, struct plan *plan, const char *state,
                        const struct agent *agent, struct error *err);
void keep_free(struct keep *keep);

/* Whether `path`, under the home directory, is in one of the kept directories. */
bool keep_has_directory_over(const struct keep *keep, const char *path);
/* Whether `path`, under the home directory, is neither the user's own nor read-only. */
bool keep_is_sandboxes_own(const struct keep *keep, const struct plan *plan, const char *path);
/* Whether a file is stored for `path`. */
bool keep_has_file(const struct keep *keep, const char *path);
/* Where the directory `path` is stored, for mem_free. */
ALLOCATES char *keep_directory_path(const struct keep *keep, const char *path);
/* Takes a further share of the store's lock, for another process; or gives -1. */
MUST_USE int keep_share(const char *store);

struct keep_entry {
    char *id, *agent;
    char *workspace; /* "" for runs with no workspace */
    char *mode;
    int64_t used_at;
    bool is_in_use, is_gone; /* the second: its workspace no longer exists */
};

struct keep_list {
    struct keep_entry *items;
    size_t count;
};

MUST_USE bool keep_list(struct keep_list *list, const char *state, struct error *err);
void keep_list_free(struct keep_list *list);
/* Adds the kept paths, each directory with a slash at its end, and gives their size on disk. */
uint64_t keep_measure(const char *state, const char *id, struct strlist *paths);
/* Fails while a run uses it. */
MUST_USE bool keep_remove(const char *state, const char *id, struct error *err);
