/*
 * The secrets of the policy's credentials, and which of them the proxy must scrub. The proxy learns
 * a value when a session first uses it, and forgets it when the last such session ends.
 */
#pragma once

#include "broker/secrets/holding.h"

struct secret_cache {
    struct sources sources;
    struct held_scrubber scrubber;
    struct table by_name;
    struct errand opening; /* of the store, at the start */
    bool is_stopping;

    /* The owner sets these before the first load. */
    const char *agent; /* of `serve --session`: no other agent's secret has to be there; or NULL */
    bool is_restart;   /* agents are at work already, so no secret has to be there */
};

/* Fills a zeroed keyring, which borrows all three. */
void secret_cache_open(struct secret_cache *keyring, struct event_base *loop, const char *state,
                       struct proxy_link *proxy);

/*
 * Follows `policy`, which it borrows until the next load, and reads the secrets that are quick to
 * read. A credential that cannot be read fails a first start. Later it fails only its own requests,
 * and this returns true. `trust` and `roots` are PEM, for the broker's own calls.
 */
MUST_USE bool secret_cache_load(struct secret_cache *keyring, const struct policy *policy,
                                struct span trust, struct span roots, struct error *err);

/*
 * A store whose key is slow to get is opened after the first load. This is PENDING until then, and
 * then OK unless the instance should not start. It is for asking until it is no longer PENDING.
 */
enum errand_outcome secret_cache_check_start(struct secret_cache *keyring, struct error *err);

enum secret_cache_stage {
    KEYRING_READ,  /* of the inputs; straight after a load, such a failure means 503 */
    KEYRING_RENEW, /* that, or the making of a value from them; the last one may still serve */
};

/* Why the credential's last attempt failed by that stage, or NULL. It may name files. */
const char *secret_cache_failure(const struct secret_cache *keyring,
                                 const struct credential *credential,
                                 enum secret_cache_stage stage);
/* Reads again the quick inputs of failing credentials, so that they recover with no request. */
void secret_cache_retry(struct secret_cache *keyring);

/* Runs the loop, for a bounded time, until nothing would be lost and Vault's token is revoked. */
void secret_cache_finish(struct secret_cache *keyring);
void secret_cache_free(struct secret_cache *keyring);

/* Makes an empty holding if the name is new. */
struct cached_secret *secret_cache_holding(struct secret_cache *keyring, const char *name);

/* Notes a use in a session's set of `used` holdings, and has the proxy scrub the secret. */
void secret_cache_use(struct table *used, struct cached_secret *holding);
/* Empties the set of a session that has ended. */
void secret_cache_leave(struct secret_cache *keyring, struct table *used);

/* Tells a new proxy all that the last one knew. */
void secret_cache_announce(const struct secret_cache *keyring);
