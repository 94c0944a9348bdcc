/* The interface between cache.c and cache_load.c. */
#pragma once

#include "broker/secrets/cache.h"
#include "broker/secrets/history.h"
#include "broker/secrets/types/refresh.h"

struct secret_cache {
    struct sources *sources;
    struct scrub_hooks scrub;
    struct table entries; /* of struct cached_secret, by name */
    bool is_stopping;     /* no fetch or refresh starts */

    /* Only for cache_load.c. */
    struct secret_cache_options options;
    struct configured_secret *configured; /* in the policy's order */
    size_t count, next_retry;
    struct event_base *load_loop; /* a load waits on this loop, so that nothing else happens */
    struct async_op opening;      /* of a slow store, at the start */
};

/* Call it while the last policy still exists. `spec` is NULL if the new one has no such secret. */
void cached_secret_configure(struct cached_secret *entry, const struct secret_spec *spec,
                             bool vault_has_changed);
/*
 * Each takes the results of a preflight, one for each input. After a load, a failure that
 * `may_wait` stays unreported until a request needs the secret. `failure` may be NULL.
 */
void cached_secret_take_load(struct cached_secret *entry, struct async_op *results, bool may_wait);
void cached_secret_take_retry(struct cached_secret *entry, struct async_op *results,
                              const struct error *failure);
/* Whether inputs are failing, all of them local, and none is being fetched. */
bool cached_secret_can_retry(const struct cached_secret *entry);
/* Why the last attempt failed by that stage, or NULL. */
const char *cached_secret_failure(const struct cached_secret *entry, enum secret_stage stage);

/*
 * For a caller that cannot wait. Borrows the last value, even if it has expired, or gives NULL. The
 * loop's next turn fetches a new one if that is due.
 */
struct secret *cached_secret_prefetch(struct cached_secret *entry);
struct refresh *cached_secret_refresh(struct cached_secret *entry);
void cached_secret_free(struct cached_secret *entry);
