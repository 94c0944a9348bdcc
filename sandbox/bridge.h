/* Copies bytes both ways between pairs of connected sockets, without parsing them. */
#pragma once

#include <sys/queue.h>

#include "sandbox/relay.h"

/* Fill the first fields, and zero the rest. */
struct bridge {
    struct event_base *loop;
    /* Optional. It is asked about a server's bytes, and their connection is reset if it says no. */
    struct relay_gate gate;

    LIST_HEAD(, bridge_link) links;
    size_t count;
};

/* Takes both sockets. */
void bridge_join(struct bridge *bridge, int client, int server);
/* Makes the coming close of a socket a reset, so that a cut stream does not look whole. */
void bridge_reset(int fd);
/* Resets every pair. */
void bridge_close(struct bridge *bridge);
