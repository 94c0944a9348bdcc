/*
 * Notices, with inotify, the host's changes to hidden and guarded files during a run. A mount falls
 * off when its file is replaced, and a new file has no mount. host_changes.h repairs that.
 *
 * Opens and reads are watched in every directory, because a watch that is set after a file appears
 * is too late to tell whether the file was read. inotify does not say who caused an event, so a
 * read counts as the agent's unless the sandbox did not run.
 *
 *   inotify_queue     reads the events, and survives an overflow
 *   activity          tells whether the agent can have caused them
 *   watcher_state     the watched directories and files, and why each matters
 *   watcher_events    interprets each event, and scans directories for which there are none
 *   watcher           applies events in batches, and reports the changes
 */
#pragma once

#include "sandbox/control/freeze.h"
#include "sandbox/plan/plan.h"
#include "sandbox/workspace/watch/watcher_change.h"

struct guard_record;
struct watcher;

MUST_USE struct watcher *watcher_new(struct error *err);
/* For fs_scan.on_directory, with the watcher as its context. It fails at the kernel's limit. */
MUST_USE bool watcher_directory(void *context, const char *path, int fd, struct error *err);
/*
 * Call it just before the command starts. `listed` has the files that are hidden whatever their
 * names. `init`, a pidfd of the sandbox's first process, is borrowed. The watcher takes `author`,
 * our end of the socket to init, which is -1 if the agent can write nowhere.
 */
MUST_USE bool watcher_begin(struct watcher *watcher, const struct plan *plan,
                            const struct strlist *listed, int init, int author, struct error *err);
/* Before watcher_begin: the real path of a git config, which may have any name. */
void watcher_add_config(struct watcher *watcher, const char *path);
/* Before watcher_begin: a path with a hidden name. If it is a link, its target is watched. */
void watcher_add_link(struct watcher *watcher, const char *path);
/* Stops watching, and releases an init that waits for an answer. */
void watcher_end(struct watcher *watcher);
/* Accepts NULL. */
void watcher_free(struct watcher *watcher);

/* Call watcher_update when this is readable, or `author` is. */
int watcher_fd(const struct watcher *watcher);
/*
 * Applies every event so far. `was_frozen` means that the sandbox has not run since the last call,
 * so that the host caused all of them.
 */
void watcher_update(struct watcher *watcher, bool was_frozen);
/* Calls freezer_freeze, and then applies every event so far. */
MUST_USE bool watcher_freeze(struct watcher *watcher, struct freezer *freezer, struct error *err);
/*
 * Records how long each thread of the sandbox has run. From the next update until a thread runs
 * again, reads count as the host's. Returns true if no thread has run since the last call.
 */
bool watcher_sample(struct watcher *watcher);
/* Whether there are changes to take, or a failure. */
bool watcher_has_changes(const struct watcher *watcher);
/*
 * Whether to put off the changes for a moment, because the sandbox sleeps and the host is creating
 * directories. A freeze wakes the sandbox, after which files in those directories would count as
 * read.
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
 * If init waits to make a system call for the agent, lets it go on, applies the result, and returns
 * true. The sandbox must not be frozen, and all changes must have been handled.
 */
bool watcher_serve_author(struct watcher *watcher, struct guard_record *guards, struct plan *plan);
/* Whether init's end of the socket is closed. */
bool watcher_has_lost_author(const struct watcher *watcher);
