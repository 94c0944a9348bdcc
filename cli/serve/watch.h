/*
 * Notices that the file at a path has changed. It polls with stat, so it sees any change:
 * by a write, a rename, or the swap of any link on the way, on any file system.
 */
#pragma once

#include <event2/event.h>

struct file_watch;

/* Borrows `path`. `on_change` is called once a changed file has been left alone for a moment. */
struct file_watch *file_watch_new(struct event_base *loop, const char *path,
                                  void (*on_change)(void *), void *context);
/* Takes NULL. */
void file_watch_free(struct file_watch *watch);
