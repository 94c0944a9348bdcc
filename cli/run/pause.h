/*
 * Keeps hidden and guarded files protected while the host changes them (P1). When the host replaces
 * a file, the mount over it is lost. The sandbox is then frozen, the file is covered again, and the
 * sandbox is thawed. Until then the agent's output and network traffic are held back.
 *
 * If the agent may have read a hidden file meanwhile, the run is paused: it stays frozen until
 * `session resume`. `session pause --freeze` does the same.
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
/* These take NULL. The first freezes or resumes the run as the broker's STATUS says. */
void pause_handle_status(struct pause *pause, const json_t *status);
bool pause_is_frozen(const struct pause *pause);
/*
 * Once the run is over: gives away the relays, closed, with the last output. False if it was
 * withheld, because the agent may have read a hidden file; that has been logged.
 */
MUST_USE bool pause_finish(struct pause *pause, struct relay *relays[RELAY_COUNT]);
/* Kills a sandbox that is frozen. Call it before sandbox_free. */
void pause_free(struct pause *pause);

/* P1: the gate for all else that the sandbox sends to the user. */
struct relay_gate pause_gate(struct pause *pause);
