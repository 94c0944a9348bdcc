#include "broker/authz/secret_leases.h"

#include "broker/broker.h"

static bool may_carry(const struct inflight *inflight, const struct cached_secret *holding)
{
    REQUIRE(inflight->state == INFLIGHT_LEASED);
    for (size_t i = 0; i < inflight->use_count; i++) {
        if (inflight->uses[i].holding == holding)
            return true;
    }
    return strcmp(holding->name, VIA_CREDENTIAL) == 0;
}

struct held_leases leases_of(const struct cached_secret *holding)
{
    const struct broker *broker = CONTAINER_OF(holding->keyring, struct broker, keyring);
    struct held_leases leases = {0};
    struct table_cursor cursor = {0};

    for (const struct inflight *inflight;
         (inflight = table_next(&broker->ledger.by_id, &cursor));) {
        if (may_carry(inflight, holding))
            *APPEND(leases.times, leases.count) = inflight->leased_at;
    }
    return leases;
}
