#include "broker/session/scrubbed_hosts.h"

#include "broker/broker.h"

static void conceal_granted(struct session *session, const struct host *host)
{
    struct broker *broker = session->broker;
    AUTO_CREDENTIAL_LIST struct credential_list all = {0};

    policy_list_credentials_for(broker->policy, host, &all);
    for (size_t i = 0; i < all.count; i++) {
        const struct credential *found = all.items[i];
        if (session_credential(session, found->name))
            cached_secret_use(secret_cache_get(broker->keyring, found->name), &session->used);
    }
}

bool guarded_visit(struct session *session, const struct host *host, bool is_guarded)
{
    struct guarded *guarded = &session->guarded;
    bool *is_current = table_get(&guarded->hosts, span_of(host->name));
    if (!is_guarded)
        return is_current || guarded->is_full;
    if (is_current && *is_current)
        return true;

    conceal_granted(session, host);
    guarded->is_full |= !is_current && guarded->hosts.count == GUARDED_HOSTS_MAX;
    if (!is_current && !guarded->is_full) {
        is_current = NEW(bool);
        table_put(&guarded->hosts, span_of(host->name), is_current);
    }
    if (is_current)
        *is_current = true;
    return true;
}

void guarded_outdate(struct guarded *guarded)
{
    struct table_cursor cursor = {0};
    for (bool *is_current; (is_current = table_next(&guarded->hosts, &cursor));)
        *is_current = false;
}

void guarded_free(struct guarded *guarded)
{
    table_free(&guarded->hosts, mem_free);
}
