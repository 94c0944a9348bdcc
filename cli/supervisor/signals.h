/* The signals that the owner of an instance handles in its loop. */
#pragma once

#include <event2/event.h>
#include <signal.h>

#include "common/error.h"

struct signals {
    struct event *items[NSIG]; /* by number */
};

/* Adds one to a zeroed struct. `on_signal` gets its number in place of a descriptor. */
MUST_USE bool signals_watch(struct signals *signals, struct event_base *loop, int number,
                            event_callback_fn on_signal, void *context, struct error *err);
/* Unblocks the signals that the parent left blocked. Call it once all are watched. */
void signals_unblock(void);
/* Stops watching, and blocks all signals, so that a late one cannot cut the exit short. */
void signals_close(struct signals *signals);
