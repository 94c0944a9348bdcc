/* Recognizes and judges the requests for a Google access token that Postern answers itself. */
#pragma once

#include "policy/policy.h"

/* The credential that such a request gets a token of. NULL for any other request or agent. */
const struct credential *google_token_credential(const struct agent *agent,
                                                 const struct target *target);

/*
 * In place of verdict_judge. The request never leaves, so it needs no allow rule and no approval,
 * and a preset's deny, which keeps it from Google, does not count. Any other deny does, and so does
 * a role or scope that allows none of the credential's hosts. VERDICT_ALLOW comes with no rule.
 */
struct judgement google_token_judge(const struct rule_set *const *chain, size_t chain_length,
                                    const struct target *target,
                                    const struct credential *credential,
                                    struct match_budget *budget);
