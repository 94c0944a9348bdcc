#include "policy/rules/rule.h"

void rule_free(struct rule *rule)
{
    if (!rule)
        return;
    mem_free(rule->text);
    mem_free(rule->methods);
    mem_free(rule->unquoted);
    mem_free(rule);
}

void rule_free_at(struct rule **rule)
{
    rule_free(TAKE(*rule));
}

bool rule_lists_method(struct span methods, struct span method)
{
    while (methods.len) {
        if (span_equal_nocase(span_take_until(&methods, ','), method))
            return true;
    }
    return false;
}

static bool takes_method(const struct rule *rule, struct span method, struct match_budget *budget)
{
    struct span methods = span_of(rule->methods);
    match_budget_spend(budget, 1 + methods.len / 2);
    return methods.len == 0 || rule_lists_method(methods, method);
}

bool rule_matches_port(const struct rule *rule, uint16_t port, enum strictness strictness)
{
    return rule->port == port || (strictness == MATCH_LOOSE && !rule->names_port);
}

bool rule_matches(const struct rule *rule, const struct target *target, struct span method,
                  const struct path *path, enum strictness strictness, struct match_budget *budget)
{
    bool is_loose = strictness == MATCH_LOOSE;
    if (!rule_matches_port(rule, target->port, strictness))
        return false;
    /* Any request at all may be inside a tunnel. */
    if (target->scheme == SCHEME_TCP)
        return is_loose || rule->scheme == SCHEME_TCP;
    if (rule->scheme != target->scheme && (rule->names_scheme || !is_loose))
        return false;
    return takes_method(rule, method, budget) &&
           path_matches(&rule->path, path, strictness, budget);
}

bool rule_covers(const struct rule *outer, const struct rule *inner, struct span method,
                 struct match_budget *budget)
{
    return outer->scheme == inner->scheme && outer->port == inner->port &&
           takes_method(outer, method, budget) && path_covers(&outer->path, &inner->path, budget);
}

static bool methods_overlap(const struct rule *a, const struct rule *b)
{
    for (struct span methods = span_of(a->methods); methods.len;) {
        if (takes_method(b, span_take_until(&methods, ','), UNLIMITED_BUDGET))
            return true;
    }
    return !a->methods[0];
}

bool rule_overlaps(const struct rule *a, const struct rule *b)
{
    return a->scheme == b->scheme && a->port == b->port &&
           host_pattern_overlaps(&a->host, &b->host) && methods_overlap(a, b) &&
           path_overlaps(&a->path, &b->path);
}

bool rule_restricts_all(const struct rule *outer, const struct rule *inner)
{
    struct span methods = span_of(inner->methods);
    REQUIRE(host_pattern_covers(&outer->host, &inner->host) &&
            rule_matches_port(outer, inner->port, MATCH_LOOSE));
    if (inner->scheme == SCHEME_TCP)
        return true;
    REQUIRE(outer->scheme == inner->scheme || !outer->names_scheme);
    do {
        REQUIRE(takes_method(outer, span_take_until(&methods, ','), UNLIMITED_BUDGET));
    } while (methods.len);
    return path_covers(&outer->path, &inner->path, UNLIMITED_BUDGET);
}
