/*
 * Interprets each inotify event, and scans the directories for which there are no events: new ones,
 * and all of them after an overflow.
 */
#pragma once

#include "sandbox/workspace/watch/watcher_state.h"

void watcher_record_event(struct watcher *watcher, struct watched_dir *directory,
                          const struct inotify_event *event);

void watcher_free_directory(void *value);
/* A directory that has only moved keeps its watches, and gets its new path. */
void watcher_scan(struct watcher *watcher, const char *path);
/* Scans every root, because events were dropped. */
void watcher_resync(struct watcher *watcher);
/* The file need not exist yet, and may lie in a system directory, which no scan enters. */
MUST_USE bool watcher_add_listed(struct watcher *watcher, const char *given, struct error *err);
/* Call it just before the command starts: our own reads, and git's, would overflow the queue. */
MUST_USE bool watcher_watch_reads(struct watcher *watcher, struct error *err);
/* Watches the open directory. Any directory that lies in no root becomes a root. */
MUST_USE bool watcher_scan_directory(void *context, const char *path, int fd, struct error *err);
