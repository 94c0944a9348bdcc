/*
 * Keeps an instance's broker and proxy running. A dead or hung proxy is replaced, and such a broker
 * along with its proxy; deaths in quick succession end the instance. It works in its owner's loop
 * and reaps only its own children, so the owner may have others, and decides what signals mean.
 */
#pragma once

#include <event2/event.h>
#include <jansson.h>

#include "cli/cmdline/command.h"
#include "ipc/message.h"

#define BROKER_SHARED_FD (CHANNEL_FD + 2)

struct supervisor_owner {
    const json_t *start; /* the START document, read anew for each broker */
    int broker_holds;    /* a lock that each broker keeps for as long as it lives, or -1 */
    int broker_shares;   /* each broker gets it as BROKER_SHARED_FD; 0 for none */
    /* Called with each new broker's READY document. It must not call supervisor_stop. */
    void (*on_ready)(void *context, const json_t *ready);
    /* Called once, when both children are gone for good. Whatever went wrong has been logged. */
    void (*on_end)(void *context, enum status status);
    void *context;
    bool has_one_broker; /* it keeps all in memory, so its death ends the instance */
    bool lends_stdout;   /* to the broker, for audit.stdout */
    int proxy_spawner; /* starts proxies as another user (sandbox/backends/users/proxy_spawner.h); 0
                          for none */
    int64_t hang_timeout; /* a child that is silent for this long is killed; 0 for never */
    void (*on_reloaded)(void *context, bool is_loaded); /* after supervisor_reload; may be NULL */
    void (*on_news)(void *context, const json_t *news); /* each NEWS document; may be NULL */
};

struct supervisor;

/* The children start when the loop runs. NULL on failure. */
MUST_USE struct supervisor *supervisor_new(struct event_base *loop,
                                           const struct supervisor_owner *owner, struct error *err);
/* Only before the loop has run, or after on_end. */
void supervisor_free(struct supervisor *supervisor);

/* Sends the present broker a message, such as ADOPT. */
void supervisor_send(struct supervisor *supervisor, const struct message *message);
/* Has the broker read the policy again, as soon as it is ready. */
void supervisor_reload(struct supervisor *supervisor);
/* Lets open requests finish (broker/drain.h); on_end follows. */
void supervisor_drain(struct supervisor *supervisor);
/* Stops both children at once, but cleanly, even in a drain; on_end follows. */
void supervisor_stop(struct supervisor *supervisor);
