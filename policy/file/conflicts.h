/* Parts of an agent that are each valid, but cannot stand together. */
#pragma once

#include "policy/policy.h"

/* Fails if `tunnel`, the agent's tcp:// rule with this verdict, would get round a control. */
MUST_USE bool conflicts_check_tunnel(const struct policy *policy, const struct agent *agent,
                                     const struct rule *tunnel, enum verdict verdict,
                                     struct error *err);

/* Fails if the agent holds another credential that adds the same header to one request. */
MUST_USE bool conflicts_check_grant(const struct agent *agent, const struct credential *credential,
                                    struct error *err);
/*
 * A deny or ask rule such as v1/admin names the host v1, which nothing can reach. It is a mistake
 * unless `network` or an allow rule knows that name: the agent's, or any agent's if that is NULL.
 */
MUST_USE bool conflicts_check_host(const struct policy *policy, const struct agent *agent,
                                   const struct rule *rule, struct error *err);

/*
 * A deny or ask rule that ends like /admin.* is a valid glob, but may be meant as a regular
 * expression (P3). This adds a rule for /admin and all below, and a notice unless `policy` is NULL.
 */
MUST_USE bool conflicts_widen_regex(struct policy *policy, struct rule_set *rules,
                                    enum verdict verdict, const struct rule *rule,
                                    struct error *err);
