/*
 * The nftables rules that leave the agent's user no network but the session's listeners and its own
 * TCP servers on loopback, and leave those listeners to the agent alone.
 */
#pragma once

#include "common/buf.h"
#include "sandbox/plan/plan.h"

/* The user above this is the last, and is never exempt. */
#define FIREWALL_EXEMPT_MAX (UINT32_MAX - 2)

/* A listener of the plan, and where it is really bound. */
struct bound_listener {
    const struct plan_listener *listener;
    struct address address;
    uint16_t port;
    int fd;
};

/* Adds the commands that put the table in place of any earlier one, in one step. */
void firewall_write(struct buf *script, const struct bound_listener *listeners, size_t count);
/* The same with no listeners, treating all users but `exempt` as the agent. It sorts `exempt`. */
void firewall_write_fence(struct buf *script, uid_t *exempt, size_t count);
/* Runs them. It needs NET_ADMIN, and only it loads libnftables. */
MUST_USE bool firewall_load(const char *script, struct error *err);
/* Has the kernel check the table, and changes nothing. */
MUST_USE bool firewall_dry_run(struct error *err);
/* As the agent: fails unless the rules stop a datagram to a socket of its own. */
MUST_USE bool firewall_try(struct error *err);

/* Why this network namespace is evidently more than one container's, for mem_free; or NULL. */
char *firewall_find_host_evidence(void);
