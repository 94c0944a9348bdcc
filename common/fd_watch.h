/* The sockets that a library, such as c-ares or libcurl, asks the event loop to watch for it. */
#pragma once

#include <event2/event.h>

#include "common/table.h"

struct fd_watch {
    struct event_base *loop;
    event_callback_fn on_ready;
    void *context;
    struct table events; /* by socket */
};

/* With neither `reads` nor `writes`, the socket is not watched. */
void fd_watch_set(struct fd_watch *watch, int fd, bool reads, bool writes);
void fd_watch_free(struct fd_watch *watch);
