/*
 * Turns a view_spec into a plan's mounts: what the agent sees of the host, what it may change, and
 * what is kept from it. Paths inside are the same as outside. Each step reads the mounts before it.
 */
#pragma once

#include "sandbox/git/git_run.h"
#include "sandbox/plan/plan.h"
#include "sandbox/view/view_spec.h"
#include "sandbox/workspace/guard/guard_record.h"
#include "sandbox/workspace/hidden/hidden.h"
#include "sandbox/workspace/watch/watcher.h"

/* What a view remembers, to compare with at the end. */
struct view {
    struct strlist roots;         /* the writable directories that were asked for */
    struct guard_record *guards;  /* for the roots; NULL if there are none */
    struct strlist repositories;  /* the git directories that the scan found */
    struct strlist shared;        /* and the directories of other users and groups */
    char *path;                   /* the value for PATH inside */
    char *user;                   /* and for USER */
    struct strlist git_files;     /* the user's git settings, as the files of a job */
    struct repository repository; /* the workspace's, or zeroed */
    struct watcher *watcher;      /* on each directory that was scanned; or NULL */
    int home_lock;
    struct home_files *home_files; /* or NULL */
    struct hidden hidden;
};

#define VIEW_EMPTY ((struct view){.home_lock = -1})

/* `plan->blank` must be set. */
MUST_USE bool view_build(struct view *view, struct plan *plan, const struct view_spec *spec,
                         struct error *err);
void view_free(struct view *view);

/* After the sandbox. Gives the name of the copy with the held changes, for mem_free; or NULL. */
char *guard_finish(struct view *view, bool has_run);
