/*
 * The broker's secrets: one cached_secret for each credential of the policy, and one for the
 * password of the company's proxy. This module follows the policy from start to stop;
 * cached_secret.h has all that a request does with one secret.
 *
 * No callback runs before the function that starts its work has returned, except the scrub hooks.
 */
#pragma once

#include "broker/secrets/cached_secret.h"

struct audit;
struct http;
struct secret_cache;

/* The cache borrows all that this points to. */
struct secret_cache_options {
    struct event_base *loop;
    const char *state; /* the state directory */
    const char *agent; /* of `serve --session`: other agents' secrets may be missing; or NULL */
    bool is_restart;   /* agents are at work already, so any secret may be missing */

    /* P1: see struct scrub_hooks. */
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

/* A credential's entry, which lives as long as the cache, even if a reload removes the name. */
struct cached_secret *secret_cache_get(struct secret_cache *cache, const char *name);
/* The entry for the password of `network.via`. */
struct cached_secret *secret_cache_via(struct secret_cache *cache);

/*
 * Sets `*name` to the next secret whose last attempt failed by `stage`, and gives the cause, which
 * may name files; NULL at the end. Start with `*cursor` at 0.
 */
const char *secret_cache_next_failure(const struct secret_cache *cache, enum secret_stage stage,
                                      size_t *cursor, const char **name);

/* Calls scrub_add again for every value that is being scrubbed, for a new proxy. */
void secret_cache_announce(const struct secret_cache *cache);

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
