/*
 * The rules of one agent, role, scope or credential, with their index. A scope or a credential's
 * hosts has allow rules only. A set owns its rules.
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

struct rule_list {
    struct rule **rules; /* in the order they were added */
    size_t count;
    struct rule_index index;
};

/* A zeroed struct is an empty set, which allows nothing. It may be moved by assignment. */
struct rule_set {
    struct rule_list items[VERDICT_COUNT];
    bool allows_rest; /* a role without `allow`: what no rule matches passes */
};

/* Parses `text` and adds it. Gives the rule, which the set owns, or NULL. */
MUST_USE const struct rule *rule_set_add(struct rule_set *set, enum verdict verdict,
                                         struct span text, struct error *err);
/* The same for an allow rule that may be RULE_SAVED. */
MUST_USE const struct rule *rule_set_add_grant(struct rule_set *set, struct span text,
                                               enum rule_use use, struct error *err);
/* Leaves an empty set. */
void rule_set_free(struct rule_set *set);
#define AUTO_RULE_SET AUTO(rule_set_free)

/*
 * A rule with this verdict that matches a checked target sent with `method`, or NULL. An ask rule
 * that matches only generously counts only where the set allows the request.
 */
const struct rule *rule_set_find(const struct rule_set *set, enum verdict verdict,
                                 const struct target *target, struct span method);

/* The same, for a caller that asks often and has the path_of the target. */
const struct rule *rule_set_find_at(const struct rule_set *set, enum verdict verdict,
                                    const struct target *target, const struct path *path,
                                    struct span method);

/* Adds the text of every ask rule that matches, where rule_set_find gives only the first. */
void rule_set_list_asks(const struct rule_set *set, const struct target *target, struct span method,
                        struct strlist *texts);

/* Whether an allow or ask rule could grant some request to this host and port: for CONNECT. */
bool rule_set_reaches(const struct rule_set *set, const struct host *host, uint16_t port);

/* Whether the set's allow rules match all that `rule` would allow. It errs towards no. */
bool rule_set_covers(const struct rule_set *set, const struct rule *rule);

/*
 * Whether the target's host is an address, and an allow or ask rule that names that very address
 * matches strictly. Ask this of the agent's set only: an agent writes its own scopes.
 */
bool rule_set_names_address(const struct rule_set *set, const struct target *target);
