/* Interprets each inotify event for the file that it names. */
#pragma once

#include "sandbox/workspace/watch/watcher_state.h"

/* A file or directory has appeared under this name, with this history. */
void watcher_note_arrival(struct watcher *watcher, const struct watched_dir *directory,
                          const char *name, uint32_t mask, struct file_history history);
void watcher_note_event(struct watcher *watcher, struct watched_dir *directory,
                        const struct inotify_event *event);
