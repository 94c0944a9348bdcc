/*
 * The broker's secrets: one entry for each credential of the policy, and one for the password of
 * the company's proxy. The cache fetches each secret from its source, keeps it up to date, has the
 * proxy scrub it, and puts it into leases. It never reads a secret's bytes.
 *
 * No callback runs before the function that starts its work has returned, except the scrub hooks.
 */
#pragma once

#include <event2/event.h>
#include <sys/queue.h>

#include "common/table.h"
#include "ipc/auth.h"
#include "policy/policy.h"

struct audit;
struct cached_secret;
struct http;
struct secret_cache;

/* Requests (cache.c). Each calls cached_secret_request, _use, _lease and _release, in order. */

/* A credential's entry, which lives as long as the cache, even if a reload removes the name. */
struct cached_secret *secret_cache_get(struct secret_cache *cache, const char *name);
/* The entry for the password of `network.via`. */
struct cached_secret *secret_cache_via(struct secret_cache *cache);

const char *cached_secret_name(const struct cached_secret *entry);
/* NULL if the policy has no such credential at present, and for the company proxy's password. */
const struct credential *cached_secret_credential(const struct cached_secret *entry);
/* NULL unless the secret is one of its credential's `logins`. */
const struct source_login *cached_secret_login(const struct cached_secret *entry);

enum secret_status {
    SECRET_READY,
    SECRET_PENDING, /* it is being fetched: wait, and ask again */
    SECRET_FAILED,  /* and it is too early to try again; the log says why */
};

/* Starts any fetch that is due. `since` is when the request first needed the secret. */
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

/* Calls scrub_add again for every value that is being scrubbed, for a new proxy. */
void secret_cache_announce(const struct secret_cache *cache);

/* Start, reload and stop (cache_load.c) */

/* The cache borrows these pointers. */
struct secret_cache_options {
    struct event_base *loop;
    const char *state; /* the state directory */
    const char *agent; /* of `serve --session`: other agents' secrets may be missing; or NULL */
    bool is_restart;   /* agents are at work already, so any secret may be missing */

    /* P1: the way to the proxy's scrubber; see struct scrub_hooks. */
    void (*scrub_add)(void *context, uint64_t id, struct secret *value, struct span hosts);
    void (*scrub_remove)(void *context, uint64_t id);
    void *context;
};

ALLOCATES struct secret_cache *secret_cache_new(const struct secret_cache_options *options);

/*
 * Follows `policy`, which it borrows until the next load, and reads the local secrets, such as
 * files, before it returns. A secret that cannot be read fails the first load. At a later load it
 * fails only its own requests, and this returns true. `trust` and `roots` are PEM, for the HTTP
 * client.
 */
MUST_USE bool secret_cache_load(struct secret_cache *cache, const struct policy *policy,
                                struct span trust, struct span roots, struct error *err);

/* Whether the first load still waits for a store whose key is slow to get. */
bool secret_cache_is_starting(const struct secret_cache *cache);
/* Call it once, when that wait is over. It fails if the instance must not start. */
MUST_USE bool secret_cache_check_start(struct secret_cache *cache, struct error *err);

/* Call it every second. It reads failing local secrets again, so they recover with no request. */
void secret_cache_retry(struct secret_cache *cache);

/*
 * Before a stop. Runs the loop, for a bounded time, until refresh tokens are saved and Vault's
 * token is revoked.
 */
void secret_cache_finish(struct secret_cache *cache);
/* Takes NULL. */
void secret_cache_free(struct secret_cache *cache);

enum secret_stage {
    SECRET_STAGE_FETCH,   /* an input cannot be read; straight after a load, that means 503 */
    SECRET_STAGE_REFRESH, /* that, or no value can be made; the last one may still serve */
};

/*
 * Sets `*name` to the next secret whose last attempt failed by `stage`, and gives the cause, which
 * may name files; NULL at the end. Start with `*cursor` at 0.
 */
const char *secret_cache_next_failure(const struct secret_cache *cache, enum secret_stage stage,
                                      size_t *cursor, const char **name);

/* The log for changes of the store, which is borrowed; or NULL. */
void secret_cache_set_audit(struct secret_cache *cache, struct audit *audit);
/* The broker's HTTP client, which follows the policy's `network`. */
struct http *secret_cache_http(const struct secret_cache *cache);

struct store_check;

/* `failure` is NULL if the store opens. The check has been freed by the time this returns. */
typedef void store_check_fn(void *context, const struct error *failure);
/* Asks the source of the store's key afresh, since the key may have been revoked a moment ago. */
ALLOCATES struct store_check *secret_cache_check_store(struct secret_cache *cache,
                                                       store_check_fn *done, void *context);
/* `done` is not called. Takes NULL. */
void store_check_cancel(struct store_check *check);
