/*
 * Adds watches, and scans the directories for which there are no events: new ones, and all of them
 * after the queue has overflowed.
 */
#pragma once

#include "sandbox/workspace/watch/watcher_state.h"

void watcher_free_directory(void *value);
/* A directory that has only moved keeps its watches, and gets its new path. */
void watcher_scan(struct watcher *watcher, const char *path);
/* Events were dropped, so the files themselves must tell. */
void watcher_resync(struct watcher *watcher);
/* It need not exist yet, and may lie in a directory of the system, which no survey enters. */
MUST_USE bool watcher_add_listed(struct watcher *watcher, const char *given, struct error *err);
/* Not sooner, because our own reads, and git's for us, would overflow the queue. */
MUST_USE bool watcher_watch_reads(struct watcher *watcher, struct error *err);
/* Watches the open directory. Any directory that lies in no root becomes a root. */
MUST_USE bool watcher_scan_directory(void *context, const char *path, int fd, struct error *err);
