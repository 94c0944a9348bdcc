/* The sockets that a library asks the loop to watch for it. */
#pragma once

#include <event2/event.h>

#include "common/table.h"

struct watch {
    struct event_base *loop;
    event_callback_fn on_ready;
    void *context;
    struct table events; /* by socket */
};

/* Wanting neither ends the watch on that socket. */
void watch_set(struct watch *watch, int fd, bool reads, bool writes);
void watch_free(struct watch *watch);
