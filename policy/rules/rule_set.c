#include "policy/rules/rule_set.h"

static bool can_be_allowed(const struct rule *rule, struct error *err)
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

static const struct rule *add(struct rule_set *set, enum verdict verdict, struct span text,
                              enum rule_use use, struct error *err)
{
    AUTO_RULE struct rule *rule = rule_parse_as(text, use, err);
    if (!rule || (verdict != VERDICT_DENY && !can_be_allowed(rule, err)))
        return NULL;

    struct rule_list *list = &set->items[verdict];
    *APPEND(list->rules, list->count) = rule;
    list->index.widest = verdict == VERDICT_ALLOW ? MATCH_STRICT : MATCH_LOOSE;
    rule_index_add(&list->index, rule, NULL);
    return TAKE(rule);
}

const struct rule *rule_set_add(struct rule_set *set, enum verdict verdict, struct span text,
                                struct error *err)
{
    return add(set, verdict, text, verdict == VERDICT_ALLOW ? RULE_GRANTS : RULE_RESTRICTS, err);
}

const struct rule *rule_set_add_grant(struct rule_set *set, struct span text, enum rule_use use,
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

struct question {
    const struct target *target;
    const struct path *path;
    struct span method;
    enum strictness strictness;
    struct strlist *texts; /* for listing */
};

static bool answers(const struct rule_entry *entry, void *context)
{
    const struct question *asked = context;
    return rule_matches(entry->rule, asked->target, asked->method, asked->path, asked->strictness);
}

static struct rule_search search_for(struct question *asked, const struct host *host)
{
    /* Any request at all may be inside a tunnel. */
    bool is_any = asked->target->scheme == SCHEME_TCP && asked->strictness == MATCH_LOOSE;
    return (struct rule_search){
        .hosts = host_cursor_at(host),
        .port = asked->target->port,
        .path = is_any ? NULL : asked->path,
        .strictness = asked->strictness,
        .test = answers,
        .context = asked,
    };
}

static const struct rule *find(const struct rule_list *list, struct rule_search search)
{
    const struct rule_entry *entry = rule_index_find(&list->index, search);
    return entry ? entry->rule : NULL;
}

static const struct rule *find_strictly(const struct rule_list *list, struct question asked)
{
    asked.strictness = MATCH_STRICT;
    return find(list, search_for(&asked, &asked.target->host));
}

/* A rule on an IPv4 address also holds for the IPv6 addresses that lead to it. */
static bool find_embedded(struct host *embedded, const struct host *host)
{
    REQUIRE(host->is_address && address_embedded(&embedded->address, &host->address));
    embedded->is_address = true;
    address_format(&embedded->address, embedded->name);
    return true;
}

static const struct rule *find_generously(const struct rule_list *list, struct question asked)
{
    asked.strictness = MATCH_LOOSE;
    const struct rule *rule = find(list, search_for(&asked, &asked.target->host));
    struct host embedded;
    if (rule || !find_embedded(&embedded, &asked.target->host))
        return rule;
    return find(list, search_for(&asked, &embedded));
}

const struct rule *rule_set_find_at(const struct rule_set *set, enum verdict verdict,
                                    const struct target *target, const struct path *path,
                                    struct span method)
{
    const struct rule_list *list = &set->items[verdict];
    if (list->count == 0)
        return NULL;
    struct question asked = {target, path, method};
    if (verdict == VERDICT_DENY)
        return find_generously(list, asked);

    /* Only a strict match grants. A generous one guards what something else has granted. */
    const struct rule *rule = find_strictly(list, asked);
    if (rule || verdict == VERDICT_ALLOW)
        return rule;
    rule = find_generously(list, asked);
    if (rule && !set->allows_rest && !find_strictly(&set->items[VERDICT_ALLOW], asked))
        return NULL;
    return rule;
}

const struct rule *rule_set_find(const struct rule_set *set, enum verdict verdict,
                                 const struct target *target, struct span method)
{
    struct path path = path_of(target->path);
    return rule_set_find_at(set, verdict, target, &path, method);
}

static bool list_answer(const struct rule_entry *entry, void *context)
{
    const struct question *asked = context;
    if (answers(entry, context))
        strlist_add_once(asked->texts, span_of(entry->rule->text));
    return true;
}

static void list_at(const struct rule_list *list, const struct host *host, struct question *asked)
{
    struct rule_search search = search_for(asked, host);
    search.test = list_answer;
    rule_index_all(&list->index, search);
}

void rule_set_list_asks(const struct rule_set *set, const struct target *target, struct span method,
                        struct strlist *texts)
{
    const struct rule_list *list = &set->items[VERDICT_ASK];
    if (list->count == 0)
        return;
    struct path path = path_of(target->path);
    struct question asked = {target, &path, method, MATCH_LOOSE, texts};
    struct host embedded;
    list_at(list, &target->host, &asked);
    if (find_embedded(&embedded, &target->host))
        list_at(list, &embedded, &asked);
}

static bool has_port(const struct rule_entry *entry, void *port)
{
    return rule_matches_port(entry->rule, *(uint16_t *)port, MATCH_STRICT);
}

bool rule_set_reaches(const struct rule_set *set, const struct host *host, uint16_t port)
{
    struct rule_search search = {host_cursor_at(host), port, NULL, MATCH_STRICT, has_port, &port};
    return set->allows_rest || find(&set->items[VERDICT_ALLOW], search) ||
           find(&set->items[VERDICT_ASK], search);
}

struct covered {
    const struct rule *rule;
    struct span method;
};

static bool covers(const struct rule_entry *entry, void *context)
{
    const struct covered *inner = context;
    return rule_covers(entry->rule, inner->rule, inner->method);
}

bool rule_set_covers(const struct rule_set *set, const struct rule *rule)
{
    struct covered inner = {rule};
    struct rule_search search = {
        .hosts = host_cursor_over(&rule->host),
        .port = rule->port,
        .path = path_or_everything(&rule->path),
        .test = covers,
        .context = &inner,
    };
    struct span methods = span_of(rule->methods);
    do {
        inner.method = span_take_until(&methods, ',');
        REQUIRE(find(&set->items[VERDICT_ALLOW], search));
    } while (methods.len);
    return true;
}

bool rule_set_names_address(const struct rule_set *set, const struct target *target)
{
    if (!target->host.is_address)
        return false;
    /* The index gives a rule for this very address before any for `*`. */
    struct path path = path_of(target->path);
    struct question asked = {target, &path, target->method};
    const struct rule *allow = find_strictly(&set->items[VERDICT_ALLOW], asked);
    const struct rule *ask = find_strictly(&set->items[VERDICT_ASK], asked);
    return (allow && allow->host.reach == HOST_EXACT) || (ask && ask->host.reach == HOST_EXACT);
}
