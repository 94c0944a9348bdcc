/*
 * Notices, with inotify, what the host does during a run to the files that are hidden or guarded.
 * A mount falls off when its file is replaced, and a new file has none. cover.h puts that right.
 *
 * Opens and reads are watched in every directory, because a watch that is set once a file has
 * appeared comes too late to tell whether it was read. init/author.h tells whose a change is.
 * inotify does not say who read a file, so a read is the agent's unless the sandbox did not run.
 */
#pragma once

#include "sandbox/control/freeze.h"
#include "sandbox/plan/plan.h"
#include "sandbox/workspace/watch/watcher_change.h"

struct guard_record;
struct watcher;

MUST_USE struct watcher *watcher_new(struct error *err);
/* For survey.on_directory, with the watch as its context. It fails at the kernel's limit. */
MUST_USE bool watcher_directory(void *context, const char *path, int fd, struct error *err);
/*
 * Just before the command starts. `listed` has the files that are hidden whatever their names.
 * `init` is a pidfd of the sandbox's first process, which is borrowed. `author` is our end of the
 * socket to init, which it takes; or -1 if the agent can write nowhere.
 */
MUST_USE bool watcher_begin(struct watcher *watcher, const struct plan *plan,
                            const struct strlist *listed, int init, int author, struct error *err);
/* Before watcher_begin: the real path of a git config, which may have any name. */
void watcher_add_config(struct watcher *watcher, const char *path);
/* Before watcher_begin: a path with a hidden name. If it is a link, its target is watched. */
void watcher_add_link(struct watcher *watcher, const char *path);
/* Stops watching, and lets go of an init that waits for an answer. */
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
/* As freezer_freeze, and then takes in all that has happened. */
MUST_USE bool watcher_freeze(struct watcher *watcher, struct freezer *freezer, struct error *err);
/*
 * Notes how long each of the sandbox's threads has run. From the next update until one runs again,
 * reads count as the host's. It gives whether none has run since the last call.
 */
bool watcher_sample(struct watcher *watcher);
/* Whether there are changes to take, or a failure. */
bool watcher_has_changes(const struct watcher *watcher);
/*
 * Whether the changes are better left for a moment: the sandbox sleeps, and the host is making
 * directories. A freeze wakes the sandbox, after which their files would count as read.
 */
bool watcher_can_wait(struct watcher *watcher);
/* Whether the host has changed names under an overlay since the last call. */
bool watcher_take_stale(struct watcher *watcher);
/* Moves the changes out. False if some directory is not watched; the next call tries again. */
MUST_USE bool watcher_take(struct watcher *watcher, struct watcher_changes *changes,
                           struct error *err);
void watcher_change_free(struct watcher_change *change);
void watcher_changes_free(struct watcher_changes *changes);
/* Adds the files with hidden names that the agent wrote last, as of the last update. */
void watcher_list_agents_files(const struct watcher *watcher, struct strlist *paths);

/*
 * If init waits to make a call for the agent, lets it and takes in the result. It gives whether
 * init did. The sandbox must not be frozen, and the changes must have been dealt with.
 */
bool watcher_serve_author(struct watcher *watcher, struct guard_record *guards, struct plan *plan);
/* Whether init's end of the socket is closed. */
bool watcher_has_lost_author(const struct watcher *watcher);
