/* The only targets of the network probes: listeners on loopback and on this network's addresses. */
#pragma once

#include "common/error.h"
#include "sandbox/verify/net_probe.h"
#include "sandbox/verify/verify_check.h"

#define LISTENERS_NONCE_LENGTH 24

struct probe_listeners {
    json_t *targets; /* see net_probe.h */
    int sockets[NET_PROBE_TARGETS_MAX];
    char nonce[LISTENERS_NONCE_LENGTH + 1];
};

/* Fills a zeroed struct with listeners that this process could reach, and lists them in
 * `probe_args`. */
MUST_USE bool listeners_open(struct probe_listeners *listeners, bool with_abstract,
                             json_t *probe_args, struct error *err);
/* Adds the check that no probe has reached a listener. */
void listeners_judge(const struct probe_listeners *listeners, json_t *checks);
void listeners_close(struct probe_listeners *listeners);
