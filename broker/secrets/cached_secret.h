/*
 * One credential's secret, kept up to date: the cache's state machine. It fetches the inputs from
 * their sources, has the credential's type make a value of them, and does both again before they
 * expire. Nothing slow is fetched until a request needs it. From then on, while sessions use the
 * secret, it is refreshed ahead of need.
 *
 * A request goes through cached_secret_request, _use, _lease and _release, in that order.
 */
#pragma once

#include <event2/event.h>
#include <sys/queue.h>

#include "common/table.h"
#include "ipc/auth.h"
#include "policy/policy.h"

struct cached_secret;

const char *cached_secret_name(const struct cached_secret *entry);
/* NULL if the policy has no such credential at present, and for the company proxy's password. */
const struct credential *cached_secret_credential(const struct cached_secret *entry);

enum secret_status {
    SECRET_READY,
    SECRET_PENDING, /* it is being fetched: wait, and ask again */
    SECRET_FAILED,  /* and it is too early to try again; the log says why */
};

/* For a request that has needed the secret from the time `since`. It starts any fetch that is due.
 */
enum secret_status cached_secret_request(struct cached_secret *entry, int64_t since);

/* When the secret stops being PENDING, the waiter is taken off its list and `wake` is activated. */
struct secret_waiter {
    LIST_ENTRY(secret_waiter) link;
    struct event *wake;
    bool is_listed;
};

void cached_secret_wait(struct cached_secret *entry, struct secret_waiter *waiter);
void secret_waiter_cancel(struct secret_waiter *waiter);
/* Logs the source that a request has waited for too long. */
void cached_secret_log_timeout(struct cached_secret *entry);

/*
 * P1: adds the entry to a session's set of `used` secrets. The proxy scrubs its values from now
 * until the last such session has called secret_cache_leave. The set maps names to entries.
 */
void cached_secret_use(struct cached_secret *entry, struct table *used);
/* Empties the set of a session that has ended. */
void secret_cache_leave(struct table *used);

/*
 * Fills a zeroed `auth` with the authentication of one request, and gives the version of the value
 * in it. `slot` is where the agent's token stands, or NULL for an added header and for the
 * company's proxy. If there is no value, or the credential's type does not fit the slot, this gives
 * 0 and leaves AUTH_NONE. The spans in `auth` point into the slot and the policy.
 */
uint64_t cached_secret_lease(struct cached_secret *entry, const struct auth_slot *slot,
                             struct auth *auth);
/* The exchange has closed. Until then its version stays scrubbed, however old. Takes 0. */
void cached_secret_release(struct cached_secret *entry, uint64_t version);
/*
 * An upstream has answered 401 to this version. If that is the current one, and a token from a
 * provider, it is refreshed once, within a rate limit, and requests wait a bounded time for that.
 * The agent may have provoked the 401, so the value serves on unless a new one comes.
 */
void cached_secret_reject(struct cached_secret *entry, uint64_t version);

enum secret_stage {
    SECRET_STAGE_FETCH,   /* an input cannot be read; straight after a load, that means 503 */
    SECRET_STAGE_REFRESH, /* that, or no value can be made; the last one may still serve */
};

/* The rest is for cache.c alone. */

struct preflight;
struct secret_spec;

/* What all entries share. */
struct cached_secret_context {
    struct sources *sources;
    struct scrub_hooks *scrub;
    bool is_stopping; /* no fetch or refresh starts */
};

ALLOCATES struct cached_secret *cached_secret_new(const struct cached_secret_context *context,
                                                  const char *name);
void cached_secret_free(struct cached_secret *entry);

/*
 * Follows a load, while the last policy still exists. `spec` is NULL if the new one has no use for
 * the secret. Unless it `is_required`, its failures stay unreported until a request needs it.
 */
void cached_secret_configure(struct cached_secret *entry, const struct secret_spec *spec,
                             bool is_required, bool vault_has_changed);
/* Takes the inputs that a finished preflight has read. */
void cached_secret_take_preflight(struct cached_secret *entry, struct preflight *preflight);
/*
 * For a caller that cannot wait. Borrows the last value, even if it has expired, or gives NULL. The
 * loop's next turn fetches a new one if that is due.
 */
struct secret *cached_secret_prefetch(struct cached_secret *entry);

/* Why the last attempt failed by that stage, or NULL. */
const char *cached_secret_failure(const struct cached_secret *entry, enum secret_stage stage);
/* Whether inputs are failing, all of them local, and none is being fetched. */
bool cached_secret_can_retry(const struct cached_secret *entry);
void cached_secret_announce(const struct cached_secret *entry);

/* Whether a stop at this moment would lose a refresh token. */
bool cached_secret_must_finish(const struct cached_secret *entry);
/* Cancels any refresh, and gives the type a last chance to save its state. */
void cached_secret_stop(struct cached_secret *entry);
