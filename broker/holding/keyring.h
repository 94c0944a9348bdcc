/*
 * The secrets of the policy's credentials, and which of them the proxy must scrub. The proxy learns
 * a value when a session first uses it, and forgets it when the last such session ends.
 */
#pragma once

#include "broker/holding/holding.h"

struct keyring {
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
void keyring_open(struct keyring *keyring, struct event_base *loop, const char *state,
                  struct proxy_link *proxy);

/*
 * Follows `policy`, which it borrows until the next load, and reads the secrets that are quick to
 * read. A credential that cannot be read fails a first start. Later it fails only its own requests,
 * and this returns true. `trust` and `roots` are PEM, for the broker's own calls.
 */
MUST_USE bool keyring_load(struct keyring *keyring, const struct policy *policy, struct span trust,
                           struct span roots, struct error *err);

/*
 * A store whose key is slow to get is opened after the first load. This is PENDING until then, and
 * then OK unless the instance should not start. It is for asking until it is no longer PENDING.
 */
enum errand_outcome keyring_check_start(struct keyring *keyring, struct error *err);

enum keyring_stage {
    KEYRING_READ,  /* of the inputs; straight after a load, such a failure means 503 */
    KEYRING_RENEW, /* that, or the making of a value from them; the last one may still serve */
};

/* Why the credential's last attempt failed by that stage, or NULL. It may name files. */
const char *keyring_failure(const struct keyring *keyring, const struct credential *credential,
                            enum keyring_stage stage);
/* Reads again the quick inputs of failing credentials, so that they recover with no request. */
void keyring_retry(struct keyring *keyring);

/* Runs the loop, for a bounded time, until nothing would be lost and Vault's token is revoked. */
void keyring_finish(struct keyring *keyring);
void keyring_free(struct keyring *keyring);

/* Makes an empty holding if the name is new. */
struct holding *keyring_holding(struct keyring *keyring, const char *name);

/* Notes a use in a session's set of `used` holdings, and has the proxy scrub the secret. */
void keyring_use(struct table *used, struct holding *holding);
/* Empties the set of a session that has ended. */
void keyring_leave(struct keyring *keyring, struct table *used);

/* Tells a new proxy all that the last one knew. */
void keyring_announce(const struct keyring *keyring);
