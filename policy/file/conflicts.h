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

/* Tells the operator if a deny or ask rule is valid, but may cover less than was meant. */
void conflicts_notice_doubt(struct policy *policy, const struct rule *rule);
