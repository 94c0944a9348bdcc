/*
 * Notices, with inotify, what the host does during a run to the files that are hidden or guarded.
 * A mount falls off when its file is replaced, and a new file has none. cover.h puts that right.
 *
 * Opens and reads are watched in every directory, because a watch that is set once a file has
 * appeared comes too late to tell whether it was read. init/author.h tells whose a change is.
 */
#pragma once

#include "sandbox/plan.h"

/* Why a path is watched, as bits. */
enum watcher_reason {
    WATCHER_HIDDEN = 1,  /* by its name, or as one of `listed` */
    WATCHER_MOUNTED = 2, /* the plan has a mount there */
    WATCHER_GUARDED = 4, /* and the host alone has written it */
};

struct watcher_change {
    char *path;
    unsigned reasons;
    bool was_read;   /* by somebody, before the sandbox was frozen; or that cannot be ruled out */
    bool was_lost;   /* a version of it was removed or replaced before it could be looked at */
    bool is_suspect; /* the agent was writing files meanwhile */
};

struct watcher_changes {
    struct watcher_change *of;
    size_t count;
};

struct watcher;

MUST_USE struct watcher *watcher_new(struct error *err);
/* For survey.on_directory, with the watch as its context. It fails at the kernel's limit. */
MUST_USE bool watcher_directory(void *context, const char *path, int fd, struct error *err);
/*
 * Just before the command starts. `listed` has the files that are hidden whatever their names.
 * `author` is our end of the socket to init, which it takes; or -1 if the agent can write nowhere.
 */
MUST_USE bool watcher_begin(struct watcher *watcher, const struct plan *plan,
                            const struct words *listed, int author, struct error *err);
/* Lets go of an init that waits for an answer. */
void watcher_end(struct watcher *watcher);
/* Takes NULL. */
void watcher_free(struct watcher *watcher);

/* Call watcher_update when this is readable, or `author` is. */
int watcher_fd(const struct watcher *watcher);
/*
 * Takes in all that has happened so far. `was_frozen` says that the sandbox has not run since the
 * last call, so that all of it is the host's doing.
 */
void watcher_update(struct watcher *watcher, bool was_frozen);
/* Whether there are changes to take, or a failure. */
bool watcher_has_news(const struct watcher *watcher);
/* Moves the changes out. False if some directory is not watched; the next call tries again. */
MUST_USE bool watcher_take(struct watcher *watcher, struct watcher_changes *changes,
                           struct error *err);
void watcher_changes_free(struct watcher_changes *changes);

/*
 * If init waits to make a call for the agent, lets it and takes in the result. It gives whether
 * init did. The sandbox must not be frozen, and the changes must have been dealt with.
 */
bool watcher_serve_author(struct watcher *watcher);
/* Whether init's end of the socket is closed. */
bool watcher_has_lost_author(const struct watcher *watcher);
