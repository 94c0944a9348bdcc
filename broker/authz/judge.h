/*
 * Whether a request may go, and which secrets it gets. These checks spend nothing and send nothing,
 * so they can be run again whenever the answer may have changed. Each returns false with a refusal
 * in the decision.
 */
#pragma once

#include "broker/authz/decision.h"

/*
 * P3: a pause, and the rules of the agent, its role and the session's scopes. A request that an
 * `ask` rule matches passes, with `needs_approval` set for that gate.
 */
MUST_USE bool judge_rules(const struct access_request *request, struct decision *decision);

/*
 * Decides from the request's slots which secrets it gets, and fills in its uses. A token counts
 * only in a place where credentials go; anywhere else it is plain text.
 */
MUST_USE bool judge_slots(const struct token_index *tokens, struct secret_cache *secrets,
                          struct access_request *request, struct decision *decision);

/* P2, P4: whether the request may carry this secret. judge_slots includes it. */
MUST_USE bool judge_use(const struct access_request *request, const struct secret_use *use,
                        struct decision *decision);

/* The parts of judge_rules, for a caller that gets its verdict in another way. */

/* The rule sets that a request must pass. Each has its kind and name. */
struct rule_chain {
    const struct rule_set *sets[2 + SESSION_SCOPES_MAX];
    size_t length;
    struct rule_set first; /* request_rules, to which sets[0] points */
};

void judge_list_sets(const struct access_request *request, struct rule_chain *chain);
MUST_USE bool judge_session(const struct access_request *request, struct decision *decision);
MUST_USE bool judge_accept(const struct access_request *request, const struct rule_chain *chain,
                           struct judgement judgement, struct decision *decision);

/* A credential type whose secret signs a request, and is never put in its token's place. */
struct signer {
    /* Whether the slot is one in which clients name their key, beside the default places. */
    bool (*is_place)(const struct auth_slot *slot);
    /* Whether the request can be signed again, and may be. */
    bool (*check)(const struct access_request *request, const struct credential *credential,
                  const struct auth_slot *slot, struct decision *decision);
    /* Adds the credential's settings that `check` reads. */
    void (*describe)(struct buf *out, const struct credential *credential);
};

extern const struct signer signer_aws;

/* NULL for a credential whose secret is swapped for its token. Takes NULL. */
const struct signer *judge_signer_of(const struct credential *credential);
