#include "policy/policy.h"

#include <stdarg.h>
#include <stdio.h>

bool place_is_default(enum place_kind kind, struct span name)
{
    static const struct span headers[] = {
        SPAN_INIT("Authorization"),  SPAN_INIT("X-Api-Key"),     SPAN_INIT("Api-Key"),
        SPAN_INIT("X-Goog-Api-Key"), SPAN_INIT("Private-Token"),
    };
    for (size_t i = 0; kind == PLACE_HEADER && i < COUNT_OF(headers); i++) {
        if (span_equal_nocase(name, headers[i]))
            return true;
    }
    return false;
}

bool credential_has_place(const struct credential *credential, enum place_kind kind,
                          struct span name)
{
    for (size_t i = 0; i < credential->place_count; i++) {
        const struct place *place = &credential->places[i];
        if (place->kind == kind &&
            (kind == PLACE_HEADER ? span_equal_nocase : span_equal)(name, span_of(place->name)))
            return true;
    }
    return credential->place_count == 0 && place_is_default(kind, name);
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

const struct credential *policy_credential_reading(const struct policy *policy,
                                                   const struct agent *agent, struct span variable)
{
    for (size_t i = 0; i < policy->credential_count; i++) {
        const struct credential *credential = policy->credentials[i];
        if (credential->service &&
            !(agent && strlist_has_span(&agent->services, span_of(credential->service))))
            continue;
        for (size_t j = 0; j < credential->listed_count; j++) {
            const struct source *source = &credential->listed[j];
            if (source->kind == SOURCE_ENV && span_equal(span_of(source->where), variable))
                return credential;
        }
    }
    return NULL;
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

const struct credential *policy_next_credential(const struct policy *policy,
                                                const struct host *host, struct host_cursor *cursor)
{
    const struct credential *credential;
    while ((credential = host_index_next(&policy->credentials_by_host, cursor))) {
        /* One that names both a.example.com and *.example.com is given only at the tighter. */
        struct host_cursor own = host_cursor_at(host);
        host_index_next(&credential->hosts.items[VERDICT_ALLOW].index.shelves, &own);
        if (own.probes == cursor->probes)
            break;
    }
    return credential;
}

struct span policy_pin_key(struct pin_key *key, const struct host *host, uint16_t port)
{
    size_t length = strlen(host->name);
    key->port = port;
    memcpy(key->name, host->name, length);
    return span_make(key, offsetof(struct pin_key, name) + length);
}

const struct pin *policy_pin(const struct policy *policy, const struct host *host, uint16_t port)
{
    const struct table *pins = &policy->network.pins;
    struct pin_key key;
    const struct pin *pin = table_get(pins, policy_pin_key(&key, host, port));
    return pin ? pin : table_get(pins, policy_pin_key(&key, host, 0));
}

bool policy_is_private(const struct policy *policy, const struct host *host)
{
    struct host_cursor cursor = host_cursor_at(host);
    /* A wildcard stands for names; an address must be listed itself. */
    return host_index_next(&policy->network.private, &cursor) &&
           (!host->is_address || cursor.probes == 1);
}

bool policy_allows_private_address(const struct policy *policy, const struct agent *agent,
                                   const struct target *target)
{
    struct host_cursor cursor = host_cursor_at(&target->host);
    return policy_pin(policy, &target->host, target->port) ||
           policy_is_private(policy, &target->host) ||
           host_index_next(&agent->registries, &cursor) ||
           rule_set_names_address(&agent->rules, target);
}

static void free_texts(char **texts, size_t count)
{
    for (size_t i = 0; i < count; i++)
        mem_free(texts[i]);
    mem_free(texts);
}

static void free_credential(void *value)
{
    struct credential *credential = value;
    mem_free(credential->name);
    mem_free(credential->service);
    for (size_t i = 0; i < credential->listed_count; i++)
        source_free(&credential->listed[i]);
    mem_free(credential->listed);
    type_config_free(&credential->type_config);
    rule_set_free(&credential->hosts);
    rule_set_free(&credential->foreign_ok);
    exports_free(&credential->exports);
    for (size_t i = 0; i < credential->place_count; i++)
        mem_free(credential->places[i].name);
    mem_free(credential->places);
    mem_free(credential->add.name);
    mem_free(credential->add.before);
    mem_free(credential->add.after);
    mem_free(credential->prefix);
    mem_free(credential->user);
    mem_free(credential);
}

static void free_agent(void *value)
{
    struct agent *agent = value;
    mem_free(agent->name);
    rule_set_free(&agent->rules);
    mem_free(agent->credentials);
    table_free(&agent->granted, NULL);
    table_free(&agent->absent, NULL);
    additions_free(&agent->additions);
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
    free_texts(network->trust, network->trust_count);
    mem_free(network->resolver);
    via_free(&network->via);
}

void policy_free(struct policy *policy)
{
    if (!policy)
        return;
    table_free(&policy->credentials_by_name, free_credential);
    table_free(&policy->agents_by_name, free_agent);
    table_free(&policy->roles_by_name, free_role);
    host_index_free(&policy->credentials_by_host);
    guards_free(&policy->guards);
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
    strlist_free(&policy->writable);
    strlist_free(&policy->service_directories);
    strlist_free(&policy->notices);
    mem_free(policy);
}

void policy_free_at(struct policy **policy)
{
    policy_free(TAKE(*policy));
}
