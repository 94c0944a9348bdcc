#include "broker/session/scrubbed_hosts.h"

struct scrubbed_hosts {
    struct secret_cache *cache;
    struct table secrets; /* see cached_secret_use */
    struct table hosts;   /* a bool for each: its secrets have been added since the last reload */
    bool is_full;
};

struct scrubbed_hosts *scrubbed_hosts_new(struct secret_cache *secrets)
{
    struct scrubbed_hosts *scrubbed = NEW(struct scrubbed_hosts);
    scrubbed->cache = secrets;
    return scrubbed;
}

void scrubbed_hosts_free(struct scrubbed_hosts *scrubbed)
{
    secret_cache_leave(&scrubbed->secrets);
    table_free(&scrubbed->hosts, mem_free);
    mem_free(scrubbed);
}

void scrubbed_hosts_add_secret(struct scrubbed_hosts *scrubbed, struct cached_secret *secret)
{
    cached_secret_use(secret, &scrubbed->secrets);
}

void scrubbed_hosts_add(struct scrubbed_hosts *scrubbed, const struct policy *policy,
                        const struct agent *agent, const struct host *host)
{
    bool *is_current = table_get(&scrubbed->hosts, span_of(host->name));
    if (is_current && *is_current)
        return;

    AUTO_CREDENTIAL_LIST struct credential_list credentials = {0};
    policy_list_credentials_for(policy, host, &credentials);
    for (size_t i = 0; i < credentials.count; i++) {
        const char *name = credentials.items[i]->name;
        if (agent_credential(agent, span_of(name)))
            scrubbed_hosts_add_secret(scrubbed, secret_cache_get(scrubbed->cache, name));
    }

    if (!is_current && scrubbed->hosts.count == SCRUBBED_HOSTS_MAX) {
        scrubbed->is_full = true;
        return;
    }
    if (!is_current) {
        is_current = NEW(bool);
        table_put(&scrubbed->hosts, span_of(host->name), is_current);
    }
    *is_current = true;
}

bool scrubbed_hosts_have(const struct scrubbed_hosts *scrubbed, const struct host *host)
{
    return scrubbed->is_full || table_get(&scrubbed->hosts, span_of(host->name));
}

void scrubbed_hosts_follow_policy(struct scrubbed_hosts *scrubbed, const struct agent *agent)
{
    struct table_cursor hosts = {0}, secrets = {0};
    for (bool *is_current; (is_current = table_next(&scrubbed->hosts, &hosts));)
        *is_current = false;

    /* A new value is scrubbed from the reload on, and not only once it has been sent. */
    for (struct cached_secret *secret; (secret = table_next(&scrubbed->secrets, &secrets));) {
        if (agent && agent_credential(agent, span_of(cached_secret_name(secret))))
            scrubbed_hosts_add_secret(scrubbed, secret);
    }
}
