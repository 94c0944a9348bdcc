#include "policy/policy.h"

#include <stdarg.h>
#include <stdio.h>

/* The cost of finding whether an agent has a credential. */
#define STEPS_PER_CREDENTIAL 4

bool policy_is_name(struct span text)
{
    return text.len && text.len <= POLICY_NAME_MAX && text.ptr[0] != '-' &&
           span_all(text, ascii_is_name_char);
}

const struct credential *agent_credential(const struct agent *agent, struct span name)
{
    return table_get(&agent->granted, name);
}

const struct credential *policy_credential(const struct policy *policy, struct span name)
{
    return table_get(&policy->credentials_by_name, name);
}

const struct agent *policy_agent(const struct policy *policy, struct span name)
{
    return table_get(&policy->agents_by_name, name);
}

const struct role *policy_role(const struct policy *policy, struct span name)
{
    return table_get(&policy->roles_by_name, name);
}

static bool is_variable(const struct source *source, struct span variable)
{
    return source->where && source->kind == SOURCE_ENV &&
           span_equal(span_of(source->where), variable);
}

const struct credential *policy_credential_reading(const struct policy *policy,
                                                   const struct agent *agent, struct span variable)
{
    for (size_t i = 0; i < policy->credential_count; i++) {
        const struct credential *credential = policy->credentials[i];
        if (credential->service && !(agent && strlist_has(&agent->services, credential->service)))
            continue;
        for (size_t j = 0; j < credential->listed_count; j++) {
            if (is_variable(&credential->listed[j], variable))
                return credential;
        }
    }
    return NULL;
}

bool credential_needs_store(const struct policy *policy, const struct credential *credential)
{
    for (size_t i = 0; i < CREDENTIAL_INPUTS_MAX; i++) {
        const struct source *source = credential_source(credential, i);
        if (source && (source->kind == SOURCE_STORE ||
                       (source->kind == SOURCE_VAULT && vault_settings_need_store(&policy->vault))))
            return true;
    }
    return false;
}

bool policy_backend_reads_variable(const struct policy *policy, struct span variable)
{
    return is_variable(&policy->vault.proof, variable) ||
           is_variable(&policy->vault.role_source, variable) ||
           is_variable(&policy->store.source, variable);
}

void policy_notice(struct policy *policy, const char *format, ...)
{
    struct error line;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line.text, sizeof line.text, format, arguments);
    va_end(arguments);
    strlist_add_once(&policy->notices, span_of(line.text));
}

/* Credentials' hosts. */

/* A credential's rules are indexed one after another, so this leaves out most repeats. */
static void list_once(struct credential_list *list, const struct credential *credential)
{
    if (list->count == 0 || list->items[list->count - 1] != credential)
        *APPEND(list->items, list->count) = credential;
}

bool policy_has_credential_for(const struct policy *policy, const struct host *host)
{
    return rule_index_names_host(&policy->credential_hosts, host);
}

void policy_list_credentials_for(const struct policy *policy, const struct host *host,
                                 struct credential_list *found)
{
    AUTO_RULE_CURSOR struct rule_cursor cursor =
        rule_index_search(&policy->credential_hosts, host_cursor_at(host), NULL, NULL);
    for (const struct rule_entry *entry; (entry = rule_cursor_next(&cursor));)
        list_once(found, entry->owner);
}

/* The name is at most PLACE_NAME_MAX bytes. */
static struct span place_key(char key[PLACE_NAME_MAX + 1], enum place_kind kind, struct span name)
{
    key[0] = (char)kind;
    for (size_t i = 0; i < name.len; i++)
        key[i + 1] = place_fold(kind, name.ptr[i]);
    return span_make(key, name.len + 1);
}

void policy_add_place(struct policy *policy, const struct credential *credential,
                      enum place_kind kind, const char *name)
{
    char room[PLACE_NAME_MAX + 1];
    struct span key = place_key(room, kind, span_head(span_of(name), PLACE_NAME_MAX));
    struct host_index *hosts = table_get(&policy->hosts_by_place, key);
    if (!hosts) {
        hosts = NEW(struct host_index);
        table_put(&policy->hosts_by_place, key, hosts);
    }
    const struct rule_list *rules = &credential->hosts.items[VERDICT_ALLOW];
    for (size_t i = 0; i < rules->count; i++)
        host_index_add(hosts, &rules->rules[i]->host, policy);
}

bool policy_has_place(const struct policy *policy, const struct host *host, enum place_kind kind,
                      struct span name)
{
    char room[PLACE_NAME_MAX + 1];
    REQUIRE(policy->hosts_by_place.count && name.len <= PLACE_NAME_MAX);
    const struct host_index *hosts =
        table_get(&policy->hosts_by_place, place_key(room, kind, name));
    return hosts && host_index_covers(hosts, host);
}

/*
 * A foreign_ok is an exception for the agents that have its credential. So of the credentials that
 * name a host, only those that are closest to the agent may make one.
 */
enum closeness {
    OF_OTHER_SERVICE = 1,
    OF_POLICY,
    OF_AGENT,
};

static enum closeness closeness_to(const struct agent *agent, const struct credential *credential)
{
    struct span name = span_of(credential->name);
    if (credential->service)
        return strlist_has(&agent->services, credential->service) ? OF_AGENT : OF_OTHER_SERVICE;
    /* P7: when an optional secret goes missing, another agent's exception must not take over. */
    return agent_credential(agent, name) || table_get(&agent->absent, name) ? OF_AGENT : OF_POLICY;
}

static enum closeness find_closest(const struct policy *policy, const struct agent *agent,
                                   const struct host *host, struct match_budget *budget)
{
    AUTO_CREDENTIAL_LIST struct credential_list all = {0};
    enum closeness closest = OF_OTHER_SERVICE;
    policy_list_credentials_for(policy, host, &all);
    match_budget_spend(budget, all.count * STEPS_PER_CREDENTIAL);
    for (size_t i = 0; i < all.count && closest != OF_AGENT; i++)
        closest = MAX(closest, closeness_to(agent, all.items[i]));
    return closest;
}

bool policy_find_foreign_ok(const struct policy *policy, const struct agent *agent,
                            const struct rule_query *query, struct match_budget *budget,
                            struct credential_list *found)
{
    const struct target *target = query->target;
    REQUIRE(rule_index_names_host(&policy->foreign_ok, &target->host));

    struct path path = path_parse(target->path);
    enum closeness closest = 0; /* until it is needed */
    AUTO_RULE_CURSOR struct rule_cursor cursor =
        rule_index_search(&policy->foreign_ok, host_cursor_at(&target->host), &path, budget);

    for (const struct rule_entry *entry;
         !budget->is_exhausted && (entry = rule_cursor_next(&cursor));) {
        const struct credential *credential = entry->owner;
        if (!rule_matches(entry->rule, target, target->method, &path, MATCH_STRICT, budget) ||
            !rule_index_names_host(&credential->hosts.items[VERDICT_ALLOW].index, &target->host))
            continue;
        enum closeness closeness = closeness_to(agent, credential);
        if (closeness != OF_AGENT && !closest)
            closest = find_closest(policy, agent, &target->host, budget);
        /* One credential must allow all of the query's methods. */
        if (closeness < closest || !verdict_allows(&credential->foreign_ok, query, budget))
            continue;
        if (!found)
            return true;
        list_once(found, credential);
    }
    return found && found->count;
}

void agent_list_additions(const struct agent *agent, const struct rule_query *query,
                          struct match_budget *budget, struct credential_list *found)
{
    if (agent->additions.group_count == 0)
        return;
    struct path path = path_parse(query->target->path);
    AUTO_RULE_CURSOR struct rule_cursor cursor =
        rule_index_search(&agent->additions, host_cursor_at(&query->target->host), &path, budget);

    for (const struct rule_entry *entry;
         !budget->is_exhausted && (entry = rule_cursor_next(&cursor));) {
        const struct credential *credential = entry->owner;
        size_t at = 0;
        while (at < found->count && found->items[at] != credential)
            at++;
        /* P2: a header is added only to a request within its credential's hosts. */
        if (at == found->count && verdict_allows(&credential->hosts, query, budget))
            *APPEND(found->items, found->count) = credential;
    }
}

/* The network. */

struct pin_key {
    uint16_t port;
    char name[HOST_LENGTH_MAX];
};

static struct span pin_key(struct pin_key *key, const struct host *host, uint16_t port)
{
    size_t length = strlen(host->name);
    key->port = port;
    memcpy(key->name, host->name, length);
    return span_make(key, offsetof(struct pin_key, name) + length);
}

bool policy_add_pin(struct policy *policy, const struct host *host, uint16_t port,
                    const struct pin *pin)
{
    struct pin_key key;
    REQUIRE(!table_get(&policy->network.pins, pin_key(&key, host, port)));
    struct pin *copy = NEW(struct pin);
    *copy = *pin;
    table_put(&policy->network.pins, pin_key(&key, host, port), copy);
    return true;
}

const struct pin *policy_pin(const struct policy *policy, const struct host *host, uint16_t port)
{
    const struct table *pins = &policy->network.pins;
    struct pin_key key;
    const struct pin *pin = table_get(pins, pin_key(&key, host, port));
    return pin ? pin : table_get(pins, pin_key(&key, host, 0));
}

bool policy_is_private(const struct policy *policy, const struct host *host)
{
    struct host_cursor cursor = host_cursor_at(host);
    /* A wildcard stands for names; an address must be listed itself. */
    return host_index_next(&policy->network.private, &cursor) &&
           (!host->is_address || cursor.probes == 1);
}

bool policy_allows_private_address(const struct policy *policy, const struct agent *agent,
                                   const struct rule_set *rules, const struct target *target,
                                   struct match_budget *budget)
{
    return policy_pin(policy, &target->host, target->port) ||
           policy_is_private(policy, &target->host) ||
           host_index_covers(&agent->registries, &target->host) ||
           ((target->host.is_address || target->host.is_this_machine) &&
            rule_set_names_host(rules, target, budget));
}

bool via_carries(const struct via *via, const struct host *host)
{
    return via->port && !host->is_this_machine && !host_index_covers(&via->bypass, host);
}

/* Freeing. */

static void free_host_index(void *index)
{
    host_index_free(index);
    mem_free(index);
}

static void free_credential(void *value)
{
    credential_free(value);
}

static void free_agent(void *value)
{
    struct agent *agent = value;
    mem_free(agent->name);
    rule_set_free(&agent->rules);
    mem_free(agent->credentials);
    table_free(&agent->granted, NULL);
    table_free(&agent->absent, NULL);
    rule_index_free(&agent->additions);
    host_index_free(&agent->registries);
    strlist_free(&agent->services);
    exports_free(&agent->exports);
    table_free(&agent->handed, NULL);
    sandbox_settings_free(&agent->sandbox);
    scan_settings_free(&agent->scan);
    mcp_free(&agent->mcp);
    git_free(&agent->git);
    mem_free(agent);
}

static void free_role(void *value)
{
    struct role *role = value;
    mem_free(role->name);
    rule_set_free(&role->rules);
    mem_free(role);
}

static void free_network(struct network *network)
{
    table_free(&network->pins, mem_free);
    host_index_free(&network->private);
    strlist_free(&network->trust);
    mem_free(network->resolver);
    mem_free(network->via.user);
    source_free(&network->via.password);
    host_index_free(&network->via.bypass);
}

void policy_free(struct policy *policy)
{
    if (!policy)
        return;
    table_free(&policy->credentials_by_name, free_credential);
    table_free(&policy->agents_by_name, free_agent);
    table_free(&policy->roles_by_name, free_role);
    rule_index_free(&policy->credential_hosts);
    rule_index_free(&policy->foreign_ok);
    table_free(&policy->hosts_by_place, free_host_index);
    mem_free(policy->credentials);
    mem_free(policy->agents);
    mem_free(policy->roles);
    mem_free(policy->console.address);
    mem_free(policy->console.cert);
    mem_free(policy->console.key);
    free_network(&policy->network);
    mem_free(policy->listen_proxy);
    mem_free(policy->opa.url);
    vault_settings_free(&policy->vault);
    store_settings_free(&policy->store);
    source_free(&policy->notify);
    strlist_free(&policy->writable);
    strlist_free(&policy->service_directories);
    strlist_free(&policy->notices);
    mem_free(policy);
}

void policy_free_at(struct policy **policy)
{
    policy_free(TAKE(*policy));
}
