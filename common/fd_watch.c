#include "common/fd_watch.h"

#include "common/log.h"

static void free_event(void *event)
{
    if (event)
        event_free(event);
}

void fd_watch_set(struct fd_watch *watch, int fd, bool reads, bool writes)
{
    free_event(table_remove(&watch->events, TABLE_KEY(fd)));
    if (!reads && !writes)
        return;
    short what = (short)(EV_PERSIST | (reads ? EV_READ : 0) | (writes ? EV_WRITE : 0));
    struct event *event =
        mem_check(event_new(watch->loop, fd, what, watch->on_ready, watch->context));
    if (event_add(event, NULL) < 0)
        log_fatal("cannot watch a socket");
    table_put(&watch->events, TABLE_KEY(fd), event);
}

void fd_watch_free(struct fd_watch *watch)
{
    table_free(&watch->events, free_event);
}
