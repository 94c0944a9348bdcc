/* Decides why a path is watched, and follows the symbolic links that have hidden names. */
#pragma once

#include "sandbox/workspace/watch/watcher_state.h"

/* P1: what the user writes through a link with a hidden name raises events only on its target. */
void watcher_note_link(struct watcher *watcher, const char *path, bool is_agents);
/* P1: any name on a link's way can change its target. For the user's link, that is a change. */
void watcher_resolve_links(struct watcher *watcher);
/* One that still leads to `target`, the user's if there is one; or NULL. */
const struct watched_link *watcher_find_link(const struct watcher *watcher, const char *target);
/* Tells init of the links that were noted before there was a table of writes. */
void watcher_mark_targets(struct watcher *watcher);
void watcher_free_links(void *value);

/* A file that git's settings name has a guard, whatever it is called. */
bool watcher_is_shared(const struct watcher *watcher, const char *path);
unsigned watcher_find_reasons(const struct watcher *watcher, const struct watched_dir *directory,
                              const char *name, bool is_directory);
