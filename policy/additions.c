#include "policy/additions.h"

#include "policy/policy.h"

/* A credential cannot name `*`, so the widest wildcard has one label. */
static void add_under_wildcards(struct additions *additions, const struct host *host,
                                const struct credential *credential)
{
    struct span name = span_of(host->name);
    for (span_take_until(&name, '.'); name.len && !host->is_address; span_take_until(&name, '.')) {
        struct host_pattern wider = {HOST_BELOW};
        memcpy(wider.base.name, name.ptr, name.len);
        host_index_add(&additions->under, &wider, (void *)credential);
    }
}

void additions_add(struct additions *additions, const struct credential *credential)
{
    const struct rule_list *hosts = &credential->hosts.items[VERDICT_ALLOW];
    for (size_t i = 0; credential->add.name && i < hosts->count; i++) {
        rule_index_add(&additions->hosts, hosts->rules[i], credential);
        add_under_wildcards(additions, &hosts->rules[i]->host.base, credential);
    }
}

void additions_free(struct additions *additions)
{
    rule_index_free(&additions->hosts);
    host_index_free(&additions->under);
}

static bool clashes(const struct rule_entry *entry, void *context)
{
    const struct rule_entry *ours = context;
    const struct credential *a = ours->owner;
    const struct credential *b = entry->owner;
    return span_equal_nocase(span_of(a->add.name), span_of(b->add.name)) &&
           rule_overlaps(ours->rule, entry->rule);
}

static const struct credential *find_as_wide(const struct additions *additions,
                                             struct rule_entry ours)
{
    struct rule_search search = {
        .hosts = host_cursor_over(&ours.rule->host),
        .port = ours.rule->port,
        .path = &ours.rule->path,
        .wants_overlaps = true,
        .test = clashes,
        .context = &ours,
    };
    const struct rule_entry *found = rule_index_find(&additions->hosts, search);
    return found ? found->owner : NULL;
}

static const struct credential *find_narrower(const struct additions *additions,
                                              struct rule_entry ours)
{
    struct host_cursor cursor = host_cursor_over(&ours.rule->host);
    for (const struct credential *other;
         (other = host_index_next(&additions->under, &cursor)) && cursor.probes == 1;) {
        const struct rule_list *theirs = &other->hosts.items[VERDICT_ALLOW];
        for (size_t i = 0; i < theirs->count; i++) {
            if (clashes(&(struct rule_entry){theirs->rules[i], other}, &ours))
                return other;
        }
    }
    return NULL;
}

const struct credential *additions_find_rival(const struct additions *additions,
                                              const struct credential *credential)
{
    const struct rule_list *hosts = &credential->hosts.items[VERDICT_ALLOW];
    const struct credential *rival = NULL;
    for (size_t i = 0; credential->add.name && !rival && i < hosts->count; i++) {
        struct rule_entry ours = {hosts->rules[i], credential};
        rival = find_as_wide(additions, ours) ?: find_narrower(additions, ours);
    }
    return rival;
}
