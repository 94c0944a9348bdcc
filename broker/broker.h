/*
 * One instance's broker, as main.c drives it. The files of this directory assemble the layers below
 * it, and are the only ones that see the whole broker (internal.h).
 */
#pragma once

#include <event2/event.h>
#include <jansson.h>

#include "common/error.h"

/* What the supervisor asks for. The broker borrows the texts for as long as it lives. */
struct broker_options {
    const char *mode, *instance, *state;
    const char *config; /* the policy file, which a run need not have */
    const char *listen; /* NULL for the policy's, or else the default */
    const char *probes; /* ADDRESS:PORT, or NULL for none */
    int snapshot_fd;    /* see ipc/policy_snapshot.h; 0 for none */

    /* For `postern run`. */
    json_t *run; /* the document of policy/file/run_policy.h; NULL under `serve` */
    const char *proxy, *mount_at;
    const char *dir; /* the session's directory, if it is not to be in the instance's */

    /* For `serve`. */
    const char *agent; /* of --session, or NULL */
    bool is_restart;   /* it takes over from a broker, or a `serve`, whose agents are at work */
};

/* NULL on failure; `bad_policy` then says whether the policy or a secret is at fault. */
MUST_USE struct broker *broker_new(struct event_base *loop, const struct broker_options *options,
                                   bool *bad_policy, struct error *err);
/* Stops cleanly. Sessions stay saved. Takes NULL. */
void broker_free(struct broker *broker);

/* After each turn of the loop: writes the audit log, and then all that is queued for the proxy. */
void broker_end_turn(struct broker *broker);
