/*
 * The inotify events of a set of directories. All events come in one queue, because their order
 * matters. The agent can overflow that queue with reads. So a second inotify instance gets only
 * arrivals (names that are created or moved in), and tells which arrivals were dropped.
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
    bool wants_reads;             /* watch reads too, in the directories added from now on */
    struct buf queue;             /* events that are read but not yet applied */
    size_t overflows;             /* the overflow events in `queue` */
    struct timespec read_at, gap; /* the last read; the last before an overflow */

    int arrivals_fd;     /* -1 if the limits of inotify leave no room for it */
    struct table wds;    /* from its watch descriptors to those of `fd` */
    struct buf arrivals; /* all since `gap` and a few before, with watch descriptors of `fd` */
    bool lacks_arrivals; /* some arrivals are missing from `arrivals` */
};

MUST_USE bool inotify_queue_open(struct inotify_queue *events, struct error *err);
void inotify_queue_close(struct inotify_queue *events);

/* The directory's watch descriptor, or -1 with errno set. A directory has only one. */
int inotify_queue_watch(struct inotify_queue *events, const char *path);
int inotify_queue_watch_fd(struct inotify_queue *events, int fd);
/* The same, only to learn the descriptor. Remove the watch if it is a new one. */
int inotify_queue_find(const struct inotify_queue *events, int fd);

/* Adds to `queue` every event that the kernel had when the call began. */
void inotify_queue_read(struct inotify_queue *events);
/* Adds to `out` the next `size` bytes, as FIONREAD counted them earlier. */
void inotify_queue_read_part(struct inotify_queue *events, int size, struct buf *out);
/* Takes the first event off `bytes`, or returns NULL. */
const struct inotify_event *inotify_queue_next(struct span *bytes);
/* Removes one arrival from `arrivals`, because init has announced it. */
void inotify_queue_forget_arrival(struct inotify_queue *events, int wd, const char *name);
/* Call it once the overflows that were taken from `queue` have been handled. */
void inotify_queue_end_gap(struct inotify_queue *events);
