/*
 * When a run's sandbox is frozen: for a moment while a file is covered again, after a hidden file
 * was read before that, and at `session pause --freeze`. The last two last until `session resume`.
 */
#pragma once

#include "cli/supervisor/supervisor.h"
#include "sandbox/launcher.h"
#include "sandbox/relay.h"

struct pause_owner {
    struct event_base *loop;
    struct supervisor *supervisor;
    struct sandbox *sandbox; /* it is ready, and runs nothing yet */
    struct plan *plan;
    struct view *view;
    const char *session; /* its id */
    /* The run cannot go on, for a reason that has been logged. */
    void (*on_failure)(void *context);
    void *context;
};

struct pause;

/* It must come before the broker gets the sandbox's listeners. NULL on failure. */
MUST_USE struct pause *pause_new(const struct pause_owner *owner, struct error *err);
/* These take NULL. The first obeys the broker's NEWS. */
void pause_handle_status(struct pause *pause, const json_t *news);
bool pause_is_frozen(const struct pause *pause);
/*
 * Once the run is over: gives away the relays, closed, with the last output. False if it was
 * withheld, because the agent may have read a hidden file; that has been logged.
 */
MUST_USE bool pause_finish(struct pause *pause, struct relay *relays[RELAY_COUNT]);
/* Kills a sandbox that is frozen. Call it before sandbox_free. */
void pause_free(struct pause *pause);
