/* Looks up the addresses of names with c-ares, driven by an event loop. */
#pragma once

#include <ares.h>
#include <event2/event.h>

#include "common/error.h"

struct cares;

struct cares_options {
    const char *servers; /* ADDRESS:PORT, with commas between them; NULL for the system's */
    bool uses_system;    /* the system's search list and /etc/hosts apply; else only DNS is asked */
    bool rotates;        /* without `uses_system`: the servers are asked in turn */
};

MUST_USE struct cares *cares_new(struct event_base *loop, const struct cares_options *options,
                                 struct error *err);
/* Ends every open lookup with ARES_EDESTRUCTION. Takes NULL. Never call it from a callback. */
void cares_free(struct cares *cares);

/* `nodes` is NULL unless `status` is ARES_SUCCESS, and lasts until the callback returns. */
typedef void cares_done_fn(void *context, const struct ares_addrinfo_node *nodes, int status);

/* `done` is called once, perhaps before this returns. c-ares cannot cancel a single lookup. */
void cares_lookup(struct cares *cares, const char *name, cares_done_fn *done, void *context);
