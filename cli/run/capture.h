/* A sandbox's listeners: the proxy's port, the DNS server, and the addresses in its answers. */
#pragma once

#include "policy/rules/rule_set.h"
#include "sandbox/plan/plan.h"

#define CAPTURE_PROXY_PORT 18790
#define CAPTURE_PROXY PLAN_LOOPBACK ":18790"

MUST_USE bool capture_plan(struct plan *plan, const struct rule_set *rules, struct error *err);
