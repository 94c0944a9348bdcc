/*
 * The checks that hold for as long as an exchange is open. They run before its lease, and again
 * whenever a revocation, a narrowing or a reload may have changed the answer.
 */
#pragma once

#include "broker/authz/inflight.h"

/*
 * Agents write both rules and paths, so the matching for one message, which judges `request_count`
 * requests, has a bound.
 */
void judge_begin(size_t request_count);
extern struct match_budget judge_budget;
#define QUERY_OF(request) \
    (&(struct rule_query){&(request)->target, (request)->overrides, (request)->override_count})
/* Has the session pay for the steps spent since then. The functions below do so themselves. */
void judge_charge(const struct session *session);

/* For a request on which the bound has been reached. Returns false. */
bool judge_refuse_overrun(struct decision *decision);

/*
 * A pause, and the rules of the agent, its role and the session's scopes. A request that needs
 * approval passes, with `ruling->asks` set for that gate.
 */
MUST_USE bool judge_rules(const struct request *request, struct decision *decision);
/* The same for a request that Postern answers itself: see policy/google_token.h. */
MUST_USE bool judge_google_token(const struct request *request, const struct credential *credential,
                                 struct decision *decision);
const struct rule *judge_deciding_rule(const struct request *request);
/*
 * Every `ask` rule that matches, in any set and for any of its methods, one to a line. For
 * mem_free. NULL, with a refusal, if a match runs out of steps.
 */
MUST_USE char *judge_grounds(const struct request *request, struct decision *decision);

/* Whether the request may carry this secret: the grant, the hosts, the scope and the transport. */
MUST_USE bool judge_use(const struct policy *policy, const struct request *request,
                        const struct use *use, struct decision *decision);

/* Both of those, for a request that is open. */
MUST_USE bool judge_again(const struct policy *policy, const struct inflight *inflight,
                          struct decision *decision);

/* Whether the request is within a credential's hosts, a token's scope or the like. */
bool judge_within(const struct rule_set *set, const struct request *request);
