#include "policy/rules/rule_set.h"

/* The cost of path_parse. */
#define PARSED_BYTES_PER_STEP 2

const char *verdict_name(enum verdict verdict)
{
    static const char *const names[VERDICT_COUNT] = {
        [VERDICT_ALLOW] = "allow",
        [VERDICT_ASK] = "ask",
        [VERDICT_NOT_ALLOWED] = "not_allowed",
        [VERDICT_DENY] = "deny",
    };
    return names[verdict];
}

const char *rule_set_kind_name(const struct rule_set *set)
{
    static const char *const names[] = {
        [RULE_SET_SCOPE] = "scope", [RULE_SET_AGENT] = "agent", [RULE_SET_ROLE] = "role"};
    return names[set->kind];
}

static bool check_can_be_allowed(const struct rule *rule, struct error *err)
{
    for (struct span methods = span_of(rule->methods); methods.len;) {
        struct span method = span_take_until(&methods, ',');
        if (method_is_refused(method))
            return FAIL(err,
                        "bad rule \"%s\": %.*s is always refused, so it can never match; "
                        "remove that method",
                        rule->text, SPAN_ARGS(method));
    }
    return true;
}

static struct rule *add(struct rule_set *set, enum verdict verdict, struct span text,
                        enum rule_use use, struct error *err)
{
    AUTO_RULE struct rule *rule = rule_parse_as(text, use, err);
    if (!rule || (verdict != VERDICT_DENY && !check_can_be_allowed(rule, err)))
        return NULL;

    struct rule_list *list = &set->items[verdict];
    *APPEND(list->rules, list->count) = rule;
    rule_index_add(&list->index, rule, NULL);
    return TAKE(rule);
}

struct rule *rule_set_add(struct rule_set *set, enum verdict verdict, struct span text,
                          struct error *err)
{
    return add(set, verdict, text, verdict == VERDICT_ALLOW ? RULE_GRANTS : RULE_RESTRICTS, err);
}

struct rule *rule_set_add_grant(struct rule_set *set, struct span text, enum rule_use use,
                                struct error *err)
{
    return add(set, VERDICT_ALLOW, text, use, err);
}

void rule_set_free(struct rule_set *set)
{
    for (struct rule_list *list = set->items; list < set->items + VERDICT_COUNT; list++) {
        for (size_t i = 0; i < list->count; i++)
            rule_free(list->rules[i]);
        mem_free(list->rules);
        rule_index_free(&list->index);
    }
    *set = (struct rule_set){0};
}

/* A target with one of its methods, and its path parsed once for all rules. */
struct rule_lookup {
    const struct target *target;
    struct span method;
    struct path path;
    struct match_budget *budget;
};

static struct rule_lookup lookup_of(const struct target *target, struct match_budget *budget)
{
    return (struct rule_lookup){target, target->method, path_parse(target->path), budget};
}

/* Any request at all may be inside a tunnel. */
static const struct path *path_to_search(const struct rule_lookup *lookup)
{
    return lookup->target->scheme == SCHEME_TCP ? NULL : &lookup->path;
}

static bool matches(const struct rule *rule, const struct rule_lookup *lookup,
                    enum strictness strictness)
{
    return rule_matches(rule, lookup->target, lookup->method, &lookup->path, strictness,
                        lookup->budget);
}

/* The first rule for `host` that matches. With `all`, it lists every such rule and gives NULL. */
static const struct rule *find_at(const struct rule_list *list, const struct host *host,
                                  const struct rule_lookup *lookup, enum strictness strictness,
                                  struct strlist *all)
{
    AUTO_RULE_CURSOR struct rule_cursor cursor = rule_index_search(
        &list->index, host_cursor_at(host), path_to_search(lookup), lookup->budget);

    for (const struct rule_entry *entry; (entry = rule_cursor_next(&cursor));) {
        bool is_match = matches(entry->rule, lookup, strictness);
        /* P7: a search that was cut short grants nothing. */
        if (strictness == MATCH_STRICT && lookup->budget->is_exhausted)
            break;
        if (is_match && !all)
            return entry->rule;
        if (is_match)
            strlist_add_once(all, span_of(entry->rule->text));
    }
    return NULL;
}

/*
 * P3: the same for a rule on this machine under another name. A name under localhost is one site
 * among those on a port, so its rules hold for another name only in a tunnel, which reaches all.
 */
static const struct rule *find_local(const struct rule_list *list, const struct rule_lookup *lookup,
                                     struct strlist *all)
{
    AUTO_RULE_CURSOR struct rule_cursor cursor =
        rule_index_search_local(&list->index, path_to_search(lookup), lookup->budget);

    for (const struct rule_entry *entry; (entry = rule_cursor_next(&cursor));) {
        const struct host_pattern *named = &entry->rule->host;
        bool is_site = named->reach != HOST_EXACT ||
                       (host_is_localhost(&named->base) && !host_is_loopback_name(&named->base));
        if ((is_site && lookup->target->scheme != SCHEME_TCP) ||
            !matches(entry->rule, lookup, MATCH_LOOSE))
            continue;
        if (!all)
            return entry->rule;
        strlist_add_once(all, span_of(entry->rule->text));
    }
    return NULL;
}

static const struct rule *find_strictly(const struct rule_list *list,
                                        const struct rule_lookup *lookup)
{
    return list->count ? find_at(list, &lookup->target->host, lookup, MATCH_STRICT, NULL) : NULL;
}

static const struct rule *find_loosely(const struct rule_list *list,
                                       const struct rule_lookup *lookup, struct strlist *all)
{
    const struct host *host = &lookup->target->host;
    const struct rule *rule = list->count ? find_at(list, host, lookup, MATCH_LOOSE, all) : NULL;
    if (!rule && host->is_this_machine)
        rule = find_local(list, lookup, all);

    /* P3: a rule on an IPv4 address also holds for the IPv6 addresses that lead to it. */
    struct host embedded;
    if (rule || !host->is_address || !address_embedded(&embedded.address, &host->address))
        return rule;
    embedded.is_address = true;
    address_format(&embedded.address, embedded.name);
    return find_at(list, &embedded, lookup, MATCH_LOOSE, all);
}

static const struct rule *find_allow(const struct rule_set *set, const struct rule_lookup *lookup)
{
    const struct rule *rule = find_strictly(&set->items[VERDICT_ALLOW], lookup);
    return rule || !set->granted ? rule : find_strictly(set->granted, lookup);
}

static const struct rule *find(const struct rule_set *set, enum verdict verdict,
                               const struct rule_lookup *lookup)
{
    const struct rule_list *list = &set->items[verdict];
    if (verdict == VERDICT_DENY)
        return find_loosely(list, lookup, NULL);
    if (verdict == VERDICT_ALLOW)
        return find_allow(set, lookup);

    /* P3: only a strict match grants. A loose one can hold a request that another rule grants. */
    const struct rule *rule = find_strictly(list, lookup);
    if (rule)
        return rule;
    rule = find_loosely(list, lookup, NULL);
    return rule && (set->allows_rest || find_allow(set, lookup)) ? rule : NULL;
}

/* P3: nothing in a tunnel is checked, and only a rule may open this machine or its network. */
bool rule_set_asks_unlisted(const struct rule_set *set, const struct target *target)
{
    const struct host *host = &target->host;
    return set->asks_rest && target->scheme != SCHEME_TCP && !host->is_this_machine &&
           !(host->is_address && address_restriction(&host->address, NULL, 0));
}

static struct judgement judge_by(const struct rule_set *set, const struct rule_lookup *lookup)
{
    static const enum verdict strongest_first[] = {VERDICT_DENY, VERDICT_ASK, VERDICT_ALLOW};
    /* P1: the answer to TRACE is the request, with its secret. */
    if (method_is_refused(lookup->method))
        return (struct judgement){VERDICT_DENY};

    /* P3: without a rule, nothing is allowed. */
    struct judgement judgement = {set->allows_rest ? VERDICT_ALLOW : VERDICT_NOT_ALLOWED};
    for (size_t i = 0; i < COUNT_OF(strongest_first) && !lookup->budget->is_exhausted; i++) {
        const struct rule *rule = find(set, strongest_first[i], lookup);
        if (rule) {
            judgement = (struct judgement){strongest_first[i], rule};
            break;
        }
    }
    if (lookup->budget->is_exhausted) /* P7 */
        return (struct judgement){VERDICT_NOT_ALLOWED, .is_overrun = true};
    if (judgement.verdict == VERDICT_NOT_ALLOWED && rule_set_asks_unlisted(set, lookup->target))
        return (struct judgement){VERDICT_ASK, .is_unlisted = true};
    return judgement;
}

struct judgement verdict_judge(const struct rule_set *const *chain, size_t chain_length,
                               const struct rule_query *query, struct match_budget *budget)
{
    const struct target *target = query->target;
    struct judgement worst = {VERDICT_NOT_ALLOWED, .method = target->method};
    if (chain_length == 0 || !chain[0])
        return worst;

    /* With an exhausted budget no rule is matched, so the path need not be parsed. */
    struct rule_lookup lookup = {target, .budget = budget};
    if (match_budget_spend(budget, target->path.len / PARSED_BYTES_PER_STEP))
        lookup.path = path_parse(target->path);

    bool is_unlisted = false;
    for (size_t set = 0; set < chain_length; set++) {
        for (size_t i = 0; chain[set] && i <= query->override_count; i++) {
            lookup.method = rule_query_method(query, i);
            struct judgement next = judge_by(chain[set], &lookup);
            next.set = set;
            next.method = lookup.method;
            is_unlisted |= next.is_unlisted;
            bool also_lacks_rule = set && !worst.set && next.verdict == VERDICT_NOT_ALLOWED &&
                                   worst.verdict == VERDICT_NOT_ALLOWED && !next.is_overrun;
            if ((set == 0 && i == 0) || next.verdict > worst.verdict || also_lacks_rule)
                worst = next;
        }
    }
    worst.is_unlisted = is_unlisted && worst.verdict == VERDICT_ASK;
    return worst;
}

bool verdict_allows(const struct rule_set *set, const struct rule_query *query,
                    struct match_budget *budget)
{
    return verdict_judge(&set, 1, query, budget).verdict == VERDICT_ALLOW;
}

const struct rule *rule_set_find(const struct rule_set *set, enum verdict verdict,
                                 const struct target *target, struct match_budget *budget)
{
    struct rule_lookup lookup = lookup_of(target, budget);
    return find(set, verdict, &lookup);
}

void rule_set_list_asks(const struct rule_set *set, const struct rule_query *query,
                        struct match_budget *budget, struct strlist *texts)
{
    if (set->items[VERDICT_ASK].count == 0)
        return;
    struct rule_lookup lookup = lookup_of(query->target, budget);
    for (size_t i = 0; i <= query->override_count; i++) {
        lookup.method = rule_query_method(query, i);
        find_loosely(&set->items[VERDICT_ASK], &lookup, texts);
    }
}

static bool has_rule_for(const struct rule_list *list, const struct host *host, uint16_t port)
{
    AUTO_RULE_CURSOR struct rule_cursor cursor =
        rule_index_search(&list->index, host_cursor_at(host), NULL, NULL);
    for (const struct rule_entry *entry; (entry = rule_cursor_next(&cursor));) {
        if (rule_matches_port(entry->rule, port, MATCH_STRICT))
            return true;
    }
    return false;
}

bool rule_set_reaches(const struct rule_set *set, const struct host *host, uint16_t port)
{
    return set->allows_rest || has_rule_for(&set->items[VERDICT_ALLOW], host, port) ||
           has_rule_for(&set->items[VERDICT_ASK], host, port) ||
           (set->granted && has_rule_for(set->granted, host, port));
}

const struct rule *rule_set_find_over(const struct rule_set *set, enum verdict verdict,
                                      const struct rule *rule)
{
    AUTO_RULE_CURSOR struct rule_cursor cursor =
        rule_index_search(&set->items[verdict].index, host_cursor_over(&rule->host), NULL, NULL);
    for (const struct rule_entry *entry; (entry = rule_cursor_next(&cursor));) {
        if (rule_restricts_all(entry->rule, rule))
            return entry->rule;
    }
    return NULL;
}

bool rule_set_overlaps(const struct rule_set *set, const struct rule *rule)
{
    for (enum verdict verdict = VERDICT_ALLOW; verdict <= VERDICT_ASK; verdict++) {
        AUTO_RULE_CURSOR struct rule_cursor cursor =
            rule_index_search_overlaps(&set->items[verdict].index, &rule->host);
        for (const struct rule_entry *entry; (entry = rule_cursor_next(&cursor));) {
            if (rule_overlaps(entry->rule, rule))
                return true;
        }
    }
    return set->allows_rest;
}

static bool covers_method(const struct rule_list *list, const struct rule *inner,
                          struct span method, struct match_budget *budget)
{
    AUTO_RULE_CURSOR struct rule_cursor cursor =
        rule_index_search(&list->index, host_cursor_over(&inner->host), &inner->path, budget);
    for (const struct rule_entry *entry;
         (entry = rule_cursor_next(&cursor)) && !budget->is_exhausted;) {
        if (rule_covers(entry->rule, inner, method, budget))
            return true;
    }
    return false;
}

/* P4: a token's scope must lie within its credential's hosts. */
bool rule_set_covers(const struct rule_set *set, const struct rule *rule,
                     struct match_budget *budget)
{
    struct span methods = span_of(rule->methods);
    do {
        struct span method = span_take_until(&methods, ',');
        REQUIRE(covers_method(&set->items[VERDICT_ALLOW], rule, method, budget));
    } while (methods.len);
    return true;
}

static bool names_host(const struct rule *rule)
{
    return rule && (rule->host.reach == HOST_EXACT || host_is_localhost(&rule->host.base));
}

bool rule_set_names_host(const struct rule_set *set, const struct target *target,
                         struct match_budget *budget)
{
    /* The index gives a rule for this very host before any with a wildcard. */
    struct rule_lookup lookup = lookup_of(target, budget);
    const struct rule_list *lists[] = {&set->items[VERDICT_ALLOW], &set->items[VERDICT_ASK],
                                       set->granted};
    for (size_t i = 0; i < COUNT_OF(lists) && lists[i]; i++) {
        const struct rule *rule = find_strictly(lists[i], &lookup);
        if (names_host(rule) && !rule->is_from_agent)
            return true;
    }
    return false;
}
