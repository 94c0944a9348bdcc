#include "policy/credential_hosts.h"

#include "policy/policy.h"
#include "policy/rules/rule_index.h"

/* What it costs to find whether an agent has a credential. */
#define STEPS_PER_CREDENTIAL 4

/* The sum of the credentials that name one host pattern. */
struct guard {
    const struct credential *last; /* to be added */
    bool signs;
    struct table places;          /* by place_key */
    struct rule_index foreign_ok; /* each text once, with a list of those that have it */
    struct table holders_by_text;
};

struct holders {
    const struct credential **items;
    size_t count;
};

static struct span place_key(char key[PLACE_NAME_MAX + 1], enum place_kind kind, struct span name)
{
    name = span_head(name, PLACE_NAME_MAX);
    key[0] = (char)kind;
    for (size_t i = 0; i < name.len; i++)
        key[i + 1] = place_fold(kind, name.ptr[i]);
    return span_make(key, name.len + 1);
}

static void add_place(struct guard *guard, enum place_kind kind, const char *name)
{
    char key[PLACE_NAME_MAX + 1];
    if (name)
        table_put(&guard->places, place_key(key, kind, span_of(name)), guard);
}

static void add_foreign(struct guard *guard, const struct rule *rule)
{
    struct holders *holders = table_get(&guard->holders_by_text, span_of(rule->text));
    if (!holders) {
        holders = NEW(struct holders);
        table_put(&guard->holders_by_text, span_of(rule->text), holders);
        rule_index_add(&guard->foreign_ok, rule, holders);
    }
    *APPEND(holders->items, holders->count) = guard->last;
}

static void add_at(struct guards *guards, const struct host_pattern *host,
                   const struct credential *credential)
{
    struct guard *guard = host_index_get(&guards->by_host, host);
    if (!guard) {
        guard = NEW(struct guard);
        host_index_add(&guards->by_host, host, guard);
    }
    if (guard->last == credential)
        return;
    guard->last = credential;
    guard->signs |= credential->type_config.kind == CREDENTIAL_AWS;
    add_place(guard, PLACE_HEADER, credential->add.name);
    for (size_t i = 0; i < credential->place_count; i++)
        add_place(guard, credential->places[i].kind, credential->places[i].name);

    const struct rule_list *foreign = &credential->foreign_ok.items[VERDICT_ALLOW];
    for (size_t i = 0; i < foreign->count; i++) {
        if (host_pattern_overlaps(&foreign->rules[i]->host, host))
            add_foreign(guard, foreign->rules[i]);
    }
}

void guards_add(struct guards *guards, const struct credential *credential)
{
    const struct rule_list *hosts = &credential->hosts.items[VERDICT_ALLOW];
    for (size_t i = 0; i < hosts->count; i++)
        add_at(guards, &hosts->rules[i]->host, credential);
}

static void free_holders(void *value)
{
    struct holders *holders = value;
    mem_free(holders->items);
    mem_free(holders);
}

static void free_guard(void *value)
{
    struct guard *guard = value;
    table_free(&guard->places, NULL);
    rule_index_free(&guard->foreign_ok);
    table_free(&guard->holders_by_text, free_holders);
    mem_free(guard);
}

void guards_free(struct guards *guards)
{
    host_index_free_values(&guards->by_host, free_guard);
}

void guards_find(const struct guards *guards, const struct host *host, struct host_guards *found)
{
    struct host_cursor cursor = host_cursor_at(host);
    found->count = 0;
    for (const struct guard *guard; (guard = host_index_next(&guards->by_host, &cursor));)
        found->items[found->count++] = guard;
}

bool guards_have_place(const struct host_guards *guards, enum place_kind kind, struct span name)
{
    char key[PLACE_NAME_MAX + 1];
    for (size_t i = 0; i < guards->count && name.len <= PLACE_NAME_MAX; i++) {
        const struct table *places = &guards->items[i]->places;
        if (places->count && table_get(places, place_key(key, kind, name)))
            return true;
    }
    return false;
}

bool guards_sign(const struct host_guards *guards)
{
    for (size_t i = 0; i < guards->count; i++) {
        if (guards->items[i]->signs)
            return true;
    }
    return false;
}

enum closeness {
    OF_OTHER_SERVICE = 1,
    OF_POLICY,
    OF_AGENT,
};

static enum closeness closeness_to(const struct agent *agent, const struct credential *credential)
{
    struct span name = span_of(credential->name);
    /* P7: a secret that goes missing must not lift its guard. */
    if (!credential->service)
        return agent_credential(agent, name) || table_get(&agent->absent, name) ? OF_AGENT
                                                                                : OF_POLICY;
    return strlist_has_span(&agent->services, span_of(credential->service)) ? OF_AGENT
                                                                            : OF_OTHER_SERVICE;
}

bool guards_foreign_counts(struct foreign_rights *rights, const struct credential *credential)
{
    enum closeness closeness = closeness_to(rights->agent, credential);
    if (closeness != OF_AGENT && !rights->closest) {
        struct host_cursor cursor = host_cursor_at(rights->host);
        for (const struct credential *next;
             rights->closest != OF_AGENT &&
             (next = host_index_next(&rights->policy->credentials_by_host, &cursor)) &&
             path_spend_steps(STEPS_PER_CREDENTIAL);)
            rights->closest = MAX(rights->closest, (unsigned)closeness_to(rights->agent, next));
    }
    return closeness >= rights->closest && path_steps_left() > 0;
}

struct question {
    struct foreign_rights rights;
    const struct target *target;
    struct path path;
    const struct span *overrides;
    size_t override_count;
};

/* One credential must allow all of the methods. */
static bool allows(const struct rule_entry *entry, void *context)
{
    struct question *asked = context;
    const struct target *target = asked->target;
    const struct holders *holders = entry->owner;

    REQUIRE(rule_matches(entry->rule, target, target->method, &asked->path, MATCH_STRICT));
    for (size_t i = 0; i < holders->count; i++) {
        if (guards_foreign_counts(&asked->rights, holders->items[i]) &&
            verdict_allows(&holders->items[i]->foreign_ok, target, asked->overrides,
                           asked->override_count))
            return true;
    }
    return false;
}

bool guards_allow_foreign(const struct host_guards *guards, const struct policy *policy,
                          const struct agent *agent, const struct target *target,
                          const struct span *overrides, size_t override_count)
{
    for (size_t i = 0; i < guards->count; i++) {
        if (guards->items[i]->holders_by_text.count == 0)
            continue;
        struct question asked = {{policy, agent, &target->host},
                                 target,
                                 path_of(target->path),
                                 overrides,
                                 override_count};
        struct rule_search search = {
            host_cursor_at(&target->host), target->port, &asked.path, MATCH_STRICT, allows, &asked};
        if (rule_index_find(&guards->items[i]->foreign_ok, search))
            return true;
    }
    return false;
}
