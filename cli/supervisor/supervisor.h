/*
 * Keeps an instance's broker and proxy running. It replaces a proxy that dies or hangs. It replaces
 * such a broker too, together with its proxy. Deaths in quick succession end the instance.
 *
 * It runs in its owner's loop and reaps only its own children. The owner decides what signals mean.
 */
#pragma once

#include <event2/event.h>
#include <jansson.h>
#include <signal.h>

#include "cli/cmdline/command.h"
#include "ipc/message.h"

/* Where the broker finds the policy snapshot (ipc/policy_snapshot.h). */
#define BROKER_SNAPSHOT_FD (CHANNEL_FD + 2)

struct supervisor_owner {
    const json_t *start;  /* the START document, read again for each broker */
    int errors;           /* the children's standard error; 0 for our own */
    int lock;             /* each broker keeps this open for as long as it lives; 0 for none */
    int snapshot;         /* each broker gets this as BROKER_SNAPSHOT_FD; 0 for none */
    int proxy_spawner;    /* the channel to a process that starts proxies as another user, or 0 */
    int64_t hang_timeout; /* a child that is silent for this long is killed; 0 for never */
    bool has_one_broker;  /* the broker saves no session, so its death ends the instance */
    bool lends_stdout;    /* to the broker, for audit.stdout */

    /* These get each READY and STATUS document. They must not call supervisor_stop. */
    void (*on_ready)(void *context, const json_t *ready);
    void (*on_status)(void *context, const json_t *status);
    /* Called once, when both children are gone for good. Any failure has been logged. */
    void (*on_end)(void *context, enum status status);
    /* Gets the number of each signal in `signals`, in place of a descriptor. */
    event_callback_fn on_signal;
    sigset_t signals;
    void *context;
};

struct supervisor;

/* The children start when the loop runs. NULL on failure. */
MUST_USE struct supervisor *supervisor_new(struct event_base *loop,
                                           const struct supervisor_owner *owner, struct error *err);
/*
 * Only before the loop has run, or after on_end. It blocks all signals for good, so that a late one
 * cannot cut the exit short. Takes NULL.
 */
void supervisor_free(struct supervisor *supervisor);

/* Sends the broker a message whose body is JSON, such as DECLARE. It takes `document`. */
void supervisor_send(struct supervisor *supervisor, enum message_type type, json_t *document);
/* Has the proxy serve a socket of a run's sandbox. It borrows `fd`. */
void supervisor_adopt(struct supervisor *supervisor, int fd, enum listener_kind kind,
                      const char *host);

/* Has the broker read the policy again once it is ready. A STATUS then has "reloaded". */
void supervisor_reload(struct supervisor *supervisor);
/* Lets open requests finish; on_end follows. */
void supervisor_drain(struct supervisor *supervisor);
/* Stops both children at once, but cleanly, even in a drain; on_end follows. */
void supervisor_stop(struct supervisor *supervisor);
