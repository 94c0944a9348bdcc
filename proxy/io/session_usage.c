#include "proxy/io/session_usage.h"

#include "common/mem.h"

static void resize(struct session_usage *usage, struct charge *charge, size_t size)
{
    if (size == charge->size)
        return;
    size_t *used = table_get(&usage->by_session, TABLE_KEY(charge->session));
    if (!used) {
        used = NEW(size_t);
        table_put(&usage->by_session, TABLE_KEY(charge->session), used);
    }
    *used = *used - charge->size + size;
    usage->total = usage->total - charge->size + size;
    charge->size = size;
    if (*used == 0)
        mem_free(table_remove(&usage->by_session, TABLE_KEY(charge->session)));
}

void usage_set(struct session_usage *usage, struct charge *charge, uint64_t session, size_t size)
{
    if (charge->session != session)
        resize(usage, charge, 0);
    charge->session = session;
    resize(usage, charge, size);
}

size_t usage_of(const struct session_usage *usage, uint64_t session)
{
    const size_t *used = table_get(&usage->by_session, TABLE_KEY(session));
    return used ? *used : 0;
}
