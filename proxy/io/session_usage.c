#include "proxy/io/session_usage.h"

#include "common/mem.h"

static void resize(struct shares *shares, struct charge *charge, size_t size)
{
    if (size == charge->size)
        return;
    size_t *share = table_get(&shares->by_session, TABLE_KEY(charge->session));
    if (!share) {
        share = NEW(size_t);
        table_put(&shares->by_session, TABLE_KEY(charge->session), share);
    }
    *share = *share - charge->size + size;
    shares->total = shares->total - charge->size + size;
    charge->size = size;
    if (*share == 0)
        mem_free(table_remove(&shares->by_session, TABLE_KEY(charge->session)));
}

void shares_set(struct shares *shares, struct charge *charge, uint64_t session, size_t size)
{
    if (charge->session != session)
        resize(shares, charge, 0);
    charge->session = session;
    resize(shares, charge, size);
}

size_t shares_of(const struct shares *shares, uint64_t session)
{
    const size_t *share = table_get(&shares->by_session, TABLE_KEY(session));
    return share ? *share : 0;
}
