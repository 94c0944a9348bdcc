/*
 * Getting a short-lived token from a provider. The cache says when, and the credential's type says
 * how. A secret with `from` or `aws` has no refresh.
 */
#pragma once

#include "broker/secrets/types/type.h"

/* It starts zeroed, stays in place, and lasts from one refresh to the next. */
struct refresh {
    /* For the type. */
    struct sources *sources;
    const char *name;                             /* the credential's; it outlasts a reload */
    struct secret *inputs[CREDENTIAL_INPUTS_MAX]; /* until the refresh ends; each may be NULL */
    void *state;      /* kept for as long as the credential's settings stay the same */
    bool must_finish; /* to stop now would lose a refresh token, so a stopping broker waits */

    /* For the cache. Durations are in milliseconds from the end of the refresh. */
    struct async_op op;
    int64_t token_lifetime; /* as the provider says; the operation's `lifetime` has safe margins */
    int64_t retry_after;
    bool is_obsolete; /* the settings have changed while it runs */
    bool is_rejected; /* from an upstream's 401 until the next refresh ends, well or not */

    /* Private. */
    void (*free_state)(void *state);
    int64_t rejected_at, rejection_pause; /* other 401s are ignored for this long after one */
    int64_t quiet_until;                  /* no ignored 401 is logged before this */
};

/* For the type. Each ends the refresh. */
void refresh_succeed(struct refresh *refresh, const struct secret *token, int64_t lifetime);
void refresh_fail(struct refresh *refresh, const struct error *err, int64_t retry_after);

/* The rest is for the cache, which sets `sources` and `name` once, and `inputs` for each start. */
void refresh_start(struct refresh *refresh, const struct secret_spec *spec, async_fn *done,
                   void *context);
/* Follows a load. New settings drop the type's state, and make a running refresh obsolete. */
void refresh_configure(struct refresh *refresh, bool has_new_settings);
/* Cancels a running refresh, and frees the type's state, which gets a last chance to be saved. */
void refresh_stop(struct refresh *refresh);

/*
 * An upstream has answered 401 to the current token. Logs that, and sets `is_rejected` if a refresh
 * should follow. `has_room` says whether the proxy can scrub one more token.
 */
bool refresh_take_rejection(struct refresh *refresh, bool is_backing_off, bool has_room,
                            int64_t now);
/* Until when requests wait for the successor of a rejected token; 0 if there is none. */
int64_t refresh_awaited_until(const struct refresh *refresh);
