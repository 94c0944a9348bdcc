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

#define INOTIFY_READS (IN_OPEN | IN_ACCESS | IN_CLOSE_NOWRITE)
#define INOTIFY_ARRIVALS (IN_CREATE | IN_MOVED_TO)

struct inotify_queue {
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

MUST_USE bool inotify_queue_open(struct inotify_queue *events, struct error *err);
void inotify_queue_close(struct inotify_queue *events);

/* The directory's watch descriptor, or -1 with errno set. A directory has only one. */
int inotify_queue_watch(struct inotify_queue *events, const char *path);
int inotify_queue_watch_fd(struct inotify_queue *events, int fd);
/* The same, but it sets up nothing of use. Remove the watch if it is a new one. */
int inotify_queue_find(const struct inotify_queue *events, int fd);

/* Adds to `queue` all that the kernel had when the call began. */
void inotify_queue_read(struct inotify_queue *events);
/* Adds to `out` the next `size` bytes, as FIONREAD counted them earlier. */
void inotify_queue_read_part(struct inotify_queue *events, int size, struct buf *out);
/* Takes the first event off `bytes`, or gives NULL. */
const struct inotify_event *inotify_queue_next(struct span *bytes);
/* Takes one arrival, which is accounted for, out of `arrivals`. */
void inotify_queue_forget_arrival(struct inotify_queue *events, int wd, const char *name);
/* The owner has dealt with the overflows that it has counted off. */
void inotify_queue_end_gap(struct inotify_queue *events);
