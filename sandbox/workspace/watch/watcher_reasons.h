/* Decides why a path is watched, and follows the symbolic links that have hidden names. */
#pragma once

#include "sandbox/workspace/watch/watcher_state.h"

/* P1: a write through a link with a hidden name raises events only on the link's target. */
void watcher_note_link(struct watcher *watcher, const char *path, bool is_agents);
/* P1: any new name can change a link's target. For the user's link, that counts as a change. */
void watcher_resolve_links(struct watcher *watcher);
/* A link that still leads to `target`, preferably the user's; or NULL. */
const struct watched_link *watcher_find_link(const struct watcher *watcher, const char *target);
/* Tells init of the links that were noted before the table of writes existed. */
void watcher_mark_targets(struct watcher *watcher);
void watcher_free_links(void *value);

/* Whether the path is GUARD_SHARED. A file that git's settings name may have any name. */
bool watcher_is_shared(const struct watcher *watcher, const char *path);
unsigned watcher_find_reasons(const struct watcher *watcher, const struct watched_dir *directory,
                              const char *name, bool is_directory);
