/*
 * A credential by name, and the keeping of its value: when its inputs are looked at, when its kind
 * makes a new value, and who waits for that. Nothing slow is fetched before a request needs it.
 * From then on, while sessions use the credential, it is renewed ahead of need.
 */
#pragma once

#include <sys/queue.h>

#include "broker/secrets/feed.h"
#include "broker/secrets/history.h"

struct secret_cache;

/* Its event is made active, and it is taken off the list, when it is worth asking again. */
struct holding_waiter {
    LIST_ENTRY(holding_waiter) link;
    struct event *wake;
    bool is_listed;
};

/* It lives as long as the keyring, so tokens may point to it over reloads. */
struct cached_secret {
    char *name;
    struct secret_cache *keyring;
    const struct credential *credential; /* NULL, like the secret, while the policy has none */
    size_t users;                        /* live sessions that have used it */

    /* Once holding_ask has said READY they are there, at least until the next reload. */
    struct held_secret secret;
    struct held_secret inputs[KIND_INPUTS_MAX]; /* if the kind keeps them */
    uint64_t version;                           /* counts the values that have been made */

    /* The rest is for this directory alone. Times are on the steady clock. */
    const struct kind_driver *kind;
    struct feed feeds[KIND_INPUTS_MAX];
    int64_t renew_at, expires_at, retry_at, asked_at;
    int64_t round_at; /* since when the looks that are under way, or were last, have been wanted */
    unsigned failures;
    bool is_advancing;
    struct {
        bool is_due;         /* from an upstream's 401 until the renewal ends, well or not */
        int64_t at, pause;   /* when the last such 401 came, and how long others are ignored */
        int64_t quiet_until; /* no 401 that is ignored is logged before this */
    } rejection;
    struct making *making; /* the renewal under way */
    void *state;           /* the kind's, between renewals */
    struct event *timer;
    LIST_HEAD(, holding_waiter) waiters;
    char *complaint; /* the last failure that was logged */
};

enum holding_answer {
    HOLDING_READY,
    HOLDING_COMING,
    HOLDING_FAILED, /* and it is too early to try again; the log says why */
};

/* For each request that needs the value, and has since `since`. It starts whatever is due. */
enum holding_answer holding_ask(struct cached_secret *holding, int64_t since);
/* The same, from the loop's next turn. */
void holding_ask_soon(struct cached_secret *holding);
/*
 * An upstream has rejected this version of the value. If that is the present one and a token from a
 * provider, it is renewed once, within a rate limit, and requests wait a bounded time for that. The
 * agent may have provoked the rejection, so the value is kept unless a new one comes.
 */
void holding_reject(struct cached_secret *holding, uint64_t version);
void holding_wait(struct cached_secret *holding, struct holding_waiter *waiter);
void holding_unwait(struct holding_waiter *waiter);
/* Logs what a request has waited for in vain. */
void holding_report_late(struct cached_secret *holding);

/*
 * Follows a load, while the last policy is still there. `credential` may be NULL. Then comes
 * holding_start, with each input's ended errand, or one that is PENDING if it was not fetched.
 */
void holding_bind(struct cached_secret *holding, const struct credential *credential,
                  bool vault_differs);
void holding_start(struct cached_secret *holding, struct errand fetched[KIND_INPUTS_MAX]);

/* Has the proxy scrub what it must of the present value. */
void holding_conceal(struct cached_secret *holding);
void holding_free(struct cached_secret *holding);

/* For making.c. Whatever has happened, this does what follows from it. */
void holding_advance(struct cached_secret *holding);
/* Logs each cause once, and when it has passed. `failure` may be NULL. */
void holding_complain(struct cached_secret *holding, const struct error *failure);
