/* The only targets of the network probes: listeners on loopback and on this network's addresses. */
#pragma once

#include "common/error.h"
#include "sandbox/verify/net_probe.h"
#include "sandbox/verify/verify_check.h"

#define LISTENERS_NONCE_LENGTH 24

struct listeners {
    json_t *targets; /* as knock.h has them */
    int sockets[NET_PROBE_TARGETS_MAX];
    char nonce[LISTENERS_NONCE_LENGTH + 1];
};

/* Fills a zeroed struct with listeners that this process could reach, and adds its `orders`. */
MUST_USE bool listeners_open(struct listeners *listeners, bool with_abstract, json_t *orders,
                             struct error *err);
/* Adds the check that nothing has come since. */
void listeners_judge(const struct listeners *listeners, json_t *checks);
void listeners_close(struct listeners *listeners);
