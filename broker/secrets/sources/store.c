/* store:NAME, an entry of the encrypted store. */
#include "broker/secrets/store/store.h"

#include "broker/secrets/sources/source.h"

void source_store(struct sources *sources, const struct source *source, struct errand *errand)
{
    store_get(sources->store, source->where, errand);
}
