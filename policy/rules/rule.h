/*
 * One rule: [METHOD[,METHOD...] ][SCHEME://]HOST[:PORT][/PATH]. The same grammar serves the policy
 * file, flags, scopes and hints. rule_set.h gathers rules and verdict.h judges requests by them.
 */
#pragma once

#include "policy/rules/host_index.h"
#include "policy/rules/path.h"
#include "policy/rules/target.h"

#define RULE_LENGTH_MAX (4 * KIB)
#define RULE_METHODS_MAX 512

struct rule {
    char *text;    /* canonical, in ASCII; it parses back to the same rule */
    char *methods; /* in upper case with commas between; empty for any */
    enum scheme scheme;
    struct host_pattern host;
    uint16_t port;
    bool names_scheme, names_port; /* false where the two above are only defaults */
    struct path path;              /* a pattern inside `text` or `unquoted`; empty for any */
    char *unquoted;                /* NULL unless the path in `text` quotes a character */
    bool is_from_preset;
};

/* The error never repeats a query or a URL's password. */
MUST_USE struct rule *rule_parse_as(struct span text, enum rule_use use, struct error *err);

MUST_USE static inline struct rule *rule_parse(struct span text, struct error *err)
{
    return rule_parse_as(text, RULE_GRANTS, err);
}

/* Takes NULL. */
void rule_free(struct rule *rule);
void rule_free_at(struct rule **rule);
#define AUTO_RULE AUTO(rule_free_at)

/* Whether a list like a rule's `methods` has this one, in any case. */
bool rule_lists_method(struct span methods, struct span method);

/* These three leave the host aside, because an index has already matched it. */
bool rule_matches_port(const struct rule *rule, uint16_t port, enum strictness strictness);
bool rule_matches(const struct rule *rule, const struct target *target, struct span method,
                  const struct path *path, enum strictness strictness);
/* Whether `outer` allows all that `inner` allows with `method`; an empty one means any. */
bool rule_covers(const struct rule *outer, const struct rule *inner, struct span method);

/* Whether some request could match both as allow rules. It errs towards yes. */
bool rule_overlaps(const struct rule *a, const struct rule *b);

/*
 * Adds the tightest rule that allows a checked target, and `overrides` as its method too. Adds
 * nothing if no rule can, as for TRACE.
 */
void rule_hint(struct buf *out, const struct target *target, const struct span *overrides,
               size_t override_count);
