/*
 * A value that the proxy may have to scrub, with those that it has replaced. An upstream may still
 * echo a value that it was once sent, and with some sources an agent's requests bring new ones. So
 * values come at a bounded pace, and one is dropped only for room, and only when it is old. A
 * token that was sent, and is known to be valid, is never dropped.
 */
#pragma once

#include "broker/proxy_link.h"
#include "common/clock.h"
#include "policy/policy.h"

/* The size of all values together, each of which counts as HELD_SIZE_LEAST or more. */
#define HELD_SIZE_MAX (256 * KIB)
#define HELD_SIZE_LEAST ((size_t)256)
/* How long after its replacement a value may be dropped. */
#define HELD_AGE_LEAST (CLOCK_SECOND * 60 * 60)

/* A value whose hosts take more than this to list is scrubbed on every host. */
#define HELD_HOSTS_MAX MIB

/* Times are on the steady clock. */
struct held_value {
    char *text;      /* in secret memory */
    uint64_t number; /* by which the proxy knows it; 0 if it does not */
    char *hosts;     /* all that it may have been sent to, as in a CONCEAL; or NULL */
    int64_t came_at, replaced_at;
    int64_t valid_until; /* as its provider says; 0 if that is not known */
};

struct held_secret {
    char *text; /* as in a held_value; NULL if there is none yet */
    uint64_t number;
    char *hosts;
    int64_t came_at, valid_until;
    bool hosts_are_current; /* false after a reload, which may have added some */

    struct held_value *earlier; /* oldest first */
    size_t earlier_count;
    int64_t paid_until; /* when those would all have come, at the steady pace */
};

/* When each open exchange that may carry the secret was leased. */
struct held_leases {
    int64_t *times;
    size_t count;
};

struct held_scrubber {
    struct proxy_link *proxy;
    uint64_t last_number;
};

/* Whether `text` may take the present value's place now. It drops old values if it must. */
MUST_USE bool held_make_room(const struct held_scrubber *scrubber, struct held_secret *held,
                             const char *text, struct held_leases leases, int64_t now,
                             struct error *err);
/* Whether the values that may not be dropped fill no more than a quarter of the room. */
bool held_has_spare_room(const struct held_secret *held, struct held_leases leases, int64_t now);
/* Takes `text`, for which room has been made, or NULL. */
void held_replace(struct held_secret *held, char *text);
/*
 * Has the proxy scrub the present value, if there is one, on the credential's hosts. It stays
 * scrubbed on those that a reload takes away. `credential` may be NULL.
 */
void held_conceal(struct held_scrubber *scrubber, struct held_secret *held,
                  const struct credential *credential, const struct via *via);
/*
 * Has the proxy forget every value. It keeps the present one, and tokens that are still valid: an
 * upstream may show one to a later session (P1), so the next held_conceal brings them back.
 */
void held_forget(struct held_scrubber *scrubber, struct held_secret *held);
/* Tells a new proxy all that the last one knew. */
void held_announce(const struct held_scrubber *scrubber, const struct held_secret *held);
void held_free(struct held_secret *held);
