/*
 * Sets of rules, and their verdict on a request. The broker and `postern explain` judge with the
 * same functions, whose results depend on their arguments alone.
 */
#pragma once

#include "common/strlist.h"
#include "policy/rules/rule_index.h"

/* Where several apply to one request, the later in this list wins. */
enum verdict {
    VERDICT_ALLOW,
    VERDICT_ASK,
    VERDICT_NOT_ALLOWED, /* no rule matches; no rule has this verdict */
    VERDICT_DENY,
    VERDICT_COUNT,
};

/* "allow", "ask", "not_allowed" or "deny". */
const char *verdict_name(enum verdict verdict);

struct rule_list {
    struct rule **rules; /* in the order they were added */
    size_t count;
    struct rule_index index;
};

enum rule_set_kind {
    RULE_SET_SCOPE, /* allow rules only: a session's or token's scope, or a credential's hosts */
    RULE_SET_AGENT,
    RULE_SET_ROLE,
};

/* A zeroed struct is an empty scope, which allows nothing. It may be moved by assignment. */
struct rule_set {
    enum rule_set_kind kind;
    const char *name; /* the agent's or role's, borrowed; NULL for a scope */
    struct rule_list items[VERDICT_COUNT];
    bool allows_rest; /* a role without `allow`: a request that no rule matches passes */
    bool asks_rest;   /* `unlisted: ask`: such a request waits, unless it is a tunnel or local */
    const struct rule_list *granted; /* further allow rules, borrowed; may be NULL */
};

/* "scope", "agent" or "role". */
const char *rule_set_kind_name(const struct rule_set *set);

/* Parses `text` and adds it. Gives the rule, which the set owns, or NULL. */
MUST_USE struct rule *rule_set_add(struct rule_set *set, enum verdict verdict, struct span text,
                                   struct error *err);
/* The same for an allow rule that may be RULE_SAVED. */
MUST_USE struct rule *rule_set_add_grant(struct rule_set *set, struct span text, enum rule_use use,
                                         struct error *err);
/* Leaves an empty set. */
void rule_set_free(struct rule_set *set);
#define AUTO_RULE_SET AUTO(rule_set_free)

struct judgement {
    enum verdict verdict;
    /* NULL if no rule matches, and for TRACE, which is VERDICT_DENY whatever the rules say. */
    const struct rule *rule;
    /*
     * The index in the chain of the set that decided. In a tie it is the first, but a later set
     * that lacks a rule comes before set 0, since no rule that is added there would help.
     */
    size_t set;
    struct span method; /* the target's method or the override that decided */
    bool is_overrun;    /* it is VERDICT_NOT_ALLOWED because the budget is exhausted */
    bool is_unlisted;   /* it is VERDICT_ASK, and `asks_rest` is one of the reasons */
};

/*
 * The worst verdict of any set of the chain on any of the query's methods. If the first set is
 * NULL, nothing is allowed. A later one may be NULL, and then narrows nothing.
 */
struct judgement verdict_judge(const struct rule_set *const *chain, size_t chain_length,
                               const struct rule_query *query, struct match_budget *budget);

/* Whether one set gives VERDICT_ALLOW. */
bool verdict_allows(const struct rule_set *set, const struct rule_query *query,
                    struct match_budget *budget);

/*
 * A rule with this verdict that matches a checked target, or NULL. An ask rule that matches only
 * loosely counts only where the set allows the request.
 */
const struct rule *rule_set_find(const struct rule_set *set, enum verdict verdict,
                                 const struct target *target, struct match_budget *budget);

/* Adds the text of every ask rule that matches loosely, with any of the query's methods. */
void rule_set_list_asks(const struct rule_set *set, const struct rule_query *query,
                        struct match_budget *budget, struct strlist *texts);

/* Whether `asks_rest` holds the target if no rule matches it. */
bool rule_set_asks_unlisted(const struct rule_set *set, const struct target *target);

/* Whether an allow or ask rule could grant some request to this host and port: for CONNECT. */
bool rule_set_reaches(const struct rule_set *set, const struct host *host, uint16_t port);

/* A deny or ask rule that matches every request that `rule` would allow, or NULL. */
const struct rule *rule_set_find_over(const struct rule_set *set, enum verdict verdict,
                                      const struct rule *rule);
/* Whether the set could allow, or ask about, some request that `rule` allows. */
bool rule_set_overlaps(const struct rule_set *set, const struct rule *rule);

/* Whether the set's allow rules match every request that `rule` would allow. It errs towards no. */
bool rule_set_covers(const struct rule_set *set, const struct rule *rule,
                     struct match_budget *budget);

/*
 * Whether an allow or ask rule matches strictly that names the target's very host, or names under
 * localhost. Ask this of the agent's set only: an agent writes its own scopes.
 */
bool rule_set_names_host(const struct rule_set *set, const struct target *target,
                         struct match_budget *budget);
