/* The one judge of requests, for the broker and for `postern explain`. It allocates nothing. */
#pragma once

#include "policy/rules/rule_set.h"

struct judgement {
    enum verdict verdict;
    /* NULL for VERDICT_NOT_ALLOWED, and for TRACE, which is VERDICT_DENY whatever the rules say. */
    const struct rule *rule;
    size_t set;         /* the place in the chain of the set that decided; the first, in a tie */
    struct span method; /* the target's method or the override that decided */
    bool is_overrun;    /* it is VERDICT_NOT_ALLOWED because a match ran out of steps */
};

/*
 * Judges a target that has passed target_check, with its own method and each of `overrides`, by
 * every set of the chain. chain[0] is the agent's; a later entry may be NULL, and narrows nothing.
 */
struct judgement verdict_judge(const struct rule_set *const *chain, size_t chain_length,
                               const struct target *target, const struct span *overrides,
                               size_t override_count);

/* Whether one set lets the target through unasked: for a credential's hosts and foreign_ok. */
bool verdict_allows(const struct rule_set *set, const struct target *target,
                    const struct span *overrides, size_t override_count);

/* "allow", "ask", "not_allowed" or "deny". */
const char *verdict_name(enum verdict verdict);
