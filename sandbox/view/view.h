/*
 * Turns wishes into a plan's mounts: what the agent sees of the host, what it may change, and what
 * is kept from it. Paths inside are the same as outside. Each step reads the mounts before it.
 */
#pragma once

#include "sandbox/plan.h"
#include "sandbox/workspace/git.h"
#include "sandbox/workspace/guard_record.h"
#include "sandbox/workspace/hidden.h"
#include "sandbox/workspace/watcher.h"

enum view_access {
    VIEW_WRITE,
    VIEW_READ,
    VIEW_NONE,
    VIEW_COPY, /* as VIEW_READ, for overlay_begin to make writable */
};

/* Paths are absolute. */
struct view_wishes {
    enum view_access workspace; /* the working folder */
    struct words read, write;
    struct words protect;   /* read-only even in a writable folder */
    struct words hide;      /* empty, if they would be seen at all */
    struct words sources;   /* those of `hide` that secrets are read from */
    struct words arguments; /* what the arguments of `command:` sources name */
    struct words show;      /* .env files that are not to be hidden */
    const char *policy;     /* its file, or NULL */
    const char *state;      /* hidden, and nothing in it may be asked for */
    const char *session;    /* the folder for PLAN_SESSION_FOLDER */
    const char *home;       /* a folder to keep the home in, or NULL for a scratch one */
    const char *command;    /* as typed, or NULL */
};

/* What a view remembers, to compare with at the end. */
struct view {
    struct words roots;           /* the writable folders that were asked for */
    struct guard_record *guards;  /* for the roots; NULL if there are none */
    struct words repositories;    /* the git directories that the survey found */
    struct words shared;          /* and the directories of other users and groups */
    char *path;                   /* the value for PATH inside */
    char *user;                   /* and for USER */
    struct words git_files;       /* the user's git settings, as the files of a job */
    struct repository repository; /* the workspace's, or zeroed */
    struct watcher *watcher;      /* on each directory that was surveyed; or NULL */
    int home_lock;
    struct hidden hidden;
};

#define VIEW_EMPTY ((struct view){.home_lock = -1})

/* `plan->blank` must be set. */
MUST_USE bool view_build(struct view *view, struct plan *plan, const struct view_wishes *wishes,
                         struct error *err);
void view_free(struct view *view);
void view_wishes_free(struct view_wishes *wishes);
