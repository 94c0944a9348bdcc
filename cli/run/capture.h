/* A sandbox's listeners: the proxy's port, the DNS server, and the addresses in its answers. */
#pragma once

#include "cli/run/publish.h"
#include "cli/supervisor/supervisor.h"
#include "policy/rules/rule_set.h"
#include "sandbox/plan/plan.h"

#define CAPTURE_PROXY_PORT 18790
#define CAPTURE_PROXY PLAN_LOOPBACK ":18790"

MUST_USE bool capture_plan(struct plan *plan, const struct rule_set *rules, struct error *err);

/* A running sandbox's network. */
struct capture {
    struct plan *plan;
    int sockets; /* see sandbox_sockets */
    struct supervisor *supervisor;
    const struct publish *publish;
};

/* Has the proxy report connections to ports that have no listener, if the back end can show them.
 */
void capture_watch_resets(const struct capture *capture);
/* Opens the listeners that a list of rules needs and the sandbox lacks. It tells the broker. */
void capture_follow(const struct capture *capture, const json_t *rules);
