/*
 * --publish: ports on the host's loopback that lead to the agent's servers. P3: no socket of the
 * host's network enters the sandbox, where it could be connected anew, so the launcher copies
 * bytes.
 */
#pragma once

#include "cli/cmdline/command.h"
#include "sandbox/plan/plan.h"
#include "sandbox/relay.h"

#define PUBLISH_PORTS_MAX 64

struct publish;

/* Listens on the ports that the flags name, if any. NULL on failure. */
MUST_USE struct publish *publish_open(const struct arguments *arguments, struct error *err);
/* Begins to accept. See sandbox_sockets for `sockets`. */
MUST_USE bool publish_start(struct publish *publish, struct event_base *loop,
                            const struct plan *plan, int sockets, struct relay_gate gate,
                            struct error *err);
/* Logs where each port is. */
void publish_announce(const struct publish *publish);
/* Takes NULL. */
void publish_free(struct publish *publish);

/* The host's port number `index`, or 0 after the last. */
uint16_t publish_host_port(const struct publish *publish, size_t index);
/* P4: fails if a published port would lead to this listener, and so into the agent's session. */
MUST_USE bool publish_check_listener(const struct publish *publish,
                                     const struct plan_listener *listener, struct error *err);
