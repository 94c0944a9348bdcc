/* What the supervisor asks of a broker, which borrows the texts for as long as it lives. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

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
