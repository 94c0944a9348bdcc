/*
 * One rule: [METHOD[,METHOD...] ][SCHEME://]HOST[:PORT][/PATH]. The same grammar serves the policy
 * file, flags, scopes and hints. rule_parse.c reads and writes it, and rule.c matches it.
 */
#pragma once

#include "policy/rules/host_index.h"
#include "policy/rules/path.h"
#include "policy/rules/target.h"

#define RULE_LENGTH_MAX (4 * KIB)
#define RULE_METHODS_MAX 512
/* The path of a rule for "/" alone, since HOST/ stands for the whole host. */
#define RULE_ROOT_PATH "/{$}"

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
    bool is_from_agent; /* the agent chose its host, so it opens no address that is not public */
};

/* A request to judge. A server may obey a method-override header, so each method must pass. */
struct rule_query {
    const struct target *target; /* it has passed target_check */
    const struct span *overrides;
    size_t override_count;
};

/* The target's own method for 0, and then each override, up to `override_count`. */
static inline struct span rule_query_method(const struct rule_query *query, size_t index)
{
    return index ? query->overrides[index - 1] : query->target->method;
}

/* A rule's purpose decides how its text is read. */
enum rule_use {
    RULE_GRANTS,
    RULE_RESTRICTS, /* deny and ask: a final slash stands for all paths below */
    RULE_SAVED,     /* a grant's canonical text, from any release: it is not checked for typos */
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

/* Whether the path ends like /admin.*, which is a valid glob, but may be meant as a regex. */
bool rule_ends_like_regex(const struct rule *rule);
/* Adds the pattern that matches only this path, or this segment. */
void path_add_literal(struct buf *out, struct span text);
/*
 * Adds the tightest rule that allows a checked target, and `overrides` as its method too. Adds
 * nothing if no rule can, as for TRACE.
 */
void rule_hint(struct buf *out, const struct target *target, const struct span *overrides,
               size_t override_count);
/* Adds the rule for all requests with the target's scheme, host and port. */
void rule_hint_host(struct buf *out, const struct target *target);

/* Whether a list like a rule's `methods` has this one, in any case. */
bool rule_lists_method(struct span methods, struct span method);

/* These three do not compare hosts, because the caller has found the rule by its host. */
bool rule_matches_port(const struct rule *rule, uint16_t port, enum strictness strictness);
/* `path` is path_parse of the target's path, and `method` stands in for the target's method. */
bool rule_matches(const struct rule *rule, const struct target *target, struct span method,
                  const struct path *path, enum strictness strictness, struct match_budget *budget);
/* Whether `outer` allows all that `inner` allows with `method`; an empty method means any. */
bool rule_covers(const struct rule *outer, const struct rule *inner, struct span method,
                 struct match_budget *budget);

/* Whether some request could match both as allow rules. It errs towards yes. */
bool rule_overlaps(const struct rule *a, const struct rule *b);
/* Whether the deny or ask rule `outer` matches all that `inner` allows. It errs towards no. */
bool rule_restricts_all(const struct rule *outer, const struct rule *inner);

/* Whether it means HTTPS on a port of this machine only because it names no scheme. */
static inline bool rule_may_lack_scheme(const struct rule *rule)
{
    return rule->host.base.is_this_machine && rule->names_port && !rule->names_scheme;
}

#define RULE_LACKS_SCHEME                                                                         \
    "the rule \"%.200s\" allows only HTTPS; put http:// before its host for a plain web server, " \
    "or tcp:// for a database"
