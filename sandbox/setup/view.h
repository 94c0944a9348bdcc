/*
 * Turns wishes into a plan's mounts: what the agent sees of the host, what it may change, and what
 * is kept from it. Paths inside are the same as outside. Each step reads the mounts before it.
 */
#pragma once

#include "sandbox/git/git_run.h"
#include "sandbox/plan/plan.h"
#include "sandbox/workspace/guard/guard_record.h"
#include "sandbox/workspace/hidden/hidden.h"
#include "sandbox/workspace/watch/watcher.h"

enum view_access {
    VIEW_WRITE,
    VIEW_READ,
    VIEW_NONE,
    VIEW_COPY, /* as VIEW_READ, for overlay_begin to make writable */
};

/* Paths are absolute. */
struct view_spec {
    enum view_access workspace; /* the working directory */
    struct strlist read, write;
    struct strlist protect;   /* read-only even in a writable directory */
    struct strlist hide;      /* empty, if they would be seen at all */
    struct strlist sources;   /* those of `hide` that secrets are read from */
    struct strlist arguments; /* what the arguments of `command:` sources name */
    struct strlist show;      /* .env files that are not to be hidden */
    const char *policy;       /* its file, or NULL */
    const char *state;        /* hidden, and nothing in it may be asked for */
    const char *session;      /* the directory for PLAN_SESSION_DIRECTORY */
    const char *home;         /* a directory to keep the home in, or NULL for a scratch one */
    const char *command;      /* as typed, or NULL */
};

/* What a view remembers, to compare with at the end. */
struct view {
    struct strlist roots;         /* the writable directories that were asked for */
    struct guard_record *guards;  /* for the roots; NULL if there are none */
    struct strlist repositories;  /* the git directories that the survey found */
    struct strlist shared;        /* and the directories of other users and groups */
    char *path;                   /* the value for PATH inside */
    char *user;                   /* and for USER */
    struct strlist git_files;     /* the user's git settings, as the files of a job */
    struct repository repository; /* the workspace's, or zeroed */
    struct watcher *watcher;      /* on each directory that was surveyed; or NULL */
    int home_lock;
    struct hidden hidden;
};

#define VIEW_EMPTY ((struct view){.home_lock = -1})

/* `plan->blank` must be set. */
MUST_USE bool view_build(struct view *view, struct plan *plan, const struct view_spec *spec,
                         struct error *err);
void view_free(struct view *view);
void view_spec_free(struct view_spec *spec);
