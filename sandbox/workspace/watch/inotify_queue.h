/*
 * The inotify events of a set of directories, for watcher.h. All come in one queue, because their
 * order matters. The agent can overflow that queue with reads, so a second inotify instance gets
 * only new names, and tells which of those were dropped.
 */
#pragma once

#include <sys/inotify.h>
#include <time.h>

#include "common/buf.h"
#include "common/error.h"
#include "common/table.h"

#define EVENTS_READS (IN_OPEN | IN_ACCESS | IN_CLOSE_NOWRITE)
#define EVENTS_ARRIVALS (IN_CREATE | IN_MOVED_TO)

struct events {
    int fd;
    bool wants_reads;             /* of the directories that are watched from now on */
    struct buf queue;             /* read, and not yet taken by the owner */
    size_t overflows;             /* that the owner has yet to count off */
    struct timespec read_at, gap; /* the last read; and the one before events were dropped */

    int arrivals_fd;     /* -1 if the limits of inotify leave no room for it */
    struct table wds;    /* its watch descriptors, to those of `fd` */
    struct buf arrivals; /* all since `gap` and a few before, with watch descriptors of `fd` */
    bool lacks_arrivals; /* unless this is set */
};

MUST_USE bool events_open(struct events *events, struct error *err);
void events_close(struct events *events);

/* The directory's watch descriptor, or -1 with errno set. A directory has only one. */
int events_watch(struct events *events, const char *path);
int events_watch_fd(struct events *events, int fd);
/* The same, but it sets up nothing of use. Remove the watch if it is a new one. */
int events_find(const struct events *events, int fd);

/* Adds to `queue` all that the kernel had when the call began. */
void events_read(struct events *events);
/* Adds to `out` the next `size` bytes, as FIONREAD counted them earlier. */
void events_read_part(struct events *events, int size, struct buf *out);
/* Takes the first event off `bytes`, or gives NULL. */
const struct inotify_event *events_next(struct span *bytes);
/* Takes one arrival, which is accounted for, out of `arrivals`. */
void events_forget_arrival(struct events *events, int wd, const char *name);
/* The owner has dealt with the overflows that it has counted off. */
void events_end_gap(struct events *events);
