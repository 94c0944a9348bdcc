/* A request as the broker judges it, and the decision on it. */
#pragma once

#include "broker/session/session.h"

#define REQUEST_ID_SIZE 32

/*
 * Agents write both rules and paths, so matching has a budget (policy/rules/path.h). This one lets
 * a request take about a millisecond.
 */
#define REQUEST_STEPS_MAX 200000
#define REQUEST_BUDGET ((struct match_budget){REQUEST_STEPS_MAX})

/* One secret that a request carries. */
struct secret_use {
    struct cached_secret *secret;
    struct token *token;   /* NULL if the credential's `add` brings the secret */
    struct auth_slot slot; /* where the token stands */
};

struct access_request {
    struct session *session; /* NULL if the caller is unauthenticated */
    struct quota *quota;
    int64_t time; /* on the steady clock */

    /* The policy that judges it, with the session's agent and role there. See request_bind. */
    const struct policy *policy;
    const struct agent *agent;
    const struct role *role;

    struct target target;
    struct span bad_host; /* as it was sent, if the target has no valid host */
    const struct span *overrides;
    size_t override_count;
    const struct auth_slot *slots;
    size_t slot_count;

    /* judge_slots fills these. */
    struct secret_use uses[MESSAGE_AUTHS_MAX];
    size_t use_count;
    bool host_has_credential, allows_foreign;

    bool has_spent_tokens; /* from then on, a token that expires or is used up does not stop it */
    bool is_unlisted;      /* no rule has matched it yet, and the operator decides */
    char approval_id[GRANT_ID_LENGTH + 1]; /* of the approval that let it pass; or empty */
    bool needs_standing;                   /* that approval is a grant, and must last */
};

/* Has the request judged by `policy`, which must be the one that its session follows. */
void request_bind(struct access_request *request, const struct policy *policy);

/* The agent's rules with the session's grants. It borrows from both, and needs an agent. */
static inline struct rule_set request_rules(const struct access_request *request)
{
    struct rule_set rules = request->agent->rules;
    rules.granted = &request->session->grants.rules;
    return rules;
}

/* Parses the host of a target that has its port. A bad one is kept for the record. */
MUST_USE bool request_set_host(struct access_request *request, struct span host, struct error *err);

static inline struct rule_query request_query(const struct access_request *request)
{
    return (struct rule_query){&request->target, request->overrides, request->override_count};
}

/* Whether the policy has rules or a credential for the host, and so has not just forgotten it. */
bool request_host_is_limited(const struct access_request *request);

/* The path as it was sent, or decoded into `scratch` if escapes would hide a token from masking. */
struct span request_plain_path(const struct access_request *request, struct buf *scratch);

/* Start with DECISION_INIT. Its pointers last until the next message is handled. */
struct decision {
    struct match_budget budget;
    const struct rule *rule; /* the one that decided, if any did */
    bool needs_approval;     /* it is an `ask` rule, or the request is unlisted */
    bool is_unlisted;

    enum refusal refusal;
    struct buf message, hint;
    struct buf advice;      /* the agent gets it after the message: what to ask the user for */
    const char *tool_rule;  /* the `mcp` pattern that decided, if any did */
    struct buf suggestion;  /* a rule for `postern allow` that would help, if there is one */
    const char *refused_by; /* for the record, if it is not the agent's rules */
    struct secret_use offending_use; /* the secret and token that the refusal is about, if any */
};

#define DECISION_INIT ((struct decision){REQUEST_BUDGET})
void decision_free(struct decision *decision);
#define AUTO_DECISION AUTO(decision_free)

/* These all return false, so that a check can end with `return decision_refuse(...)`. */
bool decision_refuse(struct decision *decision, enum refusal refusal, const char *format, ...)
    PRINTF_LIKE(3, 4);
bool decision_hint(struct decision *decision, const char *format, ...) PRINTF_LIKE(2, 3);
/* Adds to the hint the tightest rule that allows the request. */
bool decision_hint_rule(struct decision *decision, const struct access_request *request);
/*
 * For a request that the agent's rules do not match: advises the command that would allow it, or
 * says why none would.
 */
bool decision_suggest(struct decision *decision, const struct access_request *request);
/* Advises that no grant beats `obstacle`, such as "role". */
bool decision_rule_out_grant(struct decision *decision, const char *obstacle);
/* Adds the command that grants the decision's suggestion. */
void decision_add_command(struct buf *out, const struct decision *decision,
                          const struct session *session);
/* P7: refuses if the budget is exhausted, since a match may then have been cut short. */
bool decision_check_budget(struct decision *decision);

/* Masks each token in `text`, and returns the text. */
struct span mask_tokens(struct buf *text);
/* Sends a refusal as REFUSE or ABORT, with any token in its texts masked. */
void decision_send(struct decision *decision, struct proxy_link *proxy, enum message_type type,
                   uint64_t id, const char *request_id);

/*
 * A requirement is something that a policy demands of a request only once, such as an approval for
 * one `ask` rule. A review lists those of the old policy, and then those of the new: see review.h.
 */
struct requirements {
    struct strlist met;        /* the keys of the old policy's */
    bool is_new_policy;        /* a key that is not among those refuses the request */
    struct decision *decision; /* it has the budget, too */
};

/* Takes `key`. The refusal and its message are for a request that has not met the requirement. */
void requirements_add(struct requirements *list, char *key, enum refusal refusal,
                      const char *format, ...) PRINTF_LIKE(4, 5);
/* The same for a setting by which a request that is still waiting has been judged. */
#define REQUIREMENTS_ADD_SETTING(list, key)          \
    requirements_add(list, key, REFUSAL_UNAVAILABLE, \
                     "a reload changed how this request is judged while it waited; send it again")
