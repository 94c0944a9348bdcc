/*
 * P1: the values of one secret that the proxy must scrub, the current one and those before it. An
 * upstream may still echo a value that it was once sent, and with some sources an agent's requests
 * bring new values. So values come at a bounded rate, and one is dropped only to make room, only
 * when it is old, and never while it is leased or is a token that is still valid.
 *
 * Times are on the steady clock.
 */
#pragma once

#include "common/clock.h"
#include "common/secret.h"

/* The size of all values together. Each counts as HISTORY_VALUE_SIZE_MIN or more. */
#define HISTORY_SIZE_MAX (256 * KIB)
#define HISTORY_VALUE_SIZE_MIN ((size_t)256)
/* How long after its replacement a value may be dropped. */
#define HISTORY_AGE_MIN (CLOCK_SECOND * 60 * 60)

/* The way to the proxy's scrubber. */
struct scrub_hooks {
    /* Scrub `value` from the responses of `hosts`: patterns, with spaces between them. */
    void (*add)(void *context, uint64_t id, struct secret *value, struct span hosts);
    void (*remove)(void *context, uint64_t id);
    void *context;
    uint64_t last_id;
};

struct history_item {
    struct secret *value;
    uint64_t version;
    uint64_t scrub_id; /* 0 while the proxy does not know the value */
    char *hosts;       /* every host that it may have gone to; NULL if it cannot have been sent */
    size_t leases;     /* open exchanges that carry it */
    int64_t replaced_at;
    int64_t valid_until; /* of a token, as its provider says; else 0 */
};

struct secret_history {
    struct scrub_hooks *scrub;
    struct history_item current;  /* its value may be NULL */
    struct history_item *earlier; /* oldest first */
    size_t earlier_count;
    int64_t rate_clock; /* when the earlier values would all have come, at the steady rate */
};

/* Leaves no current value. The last one stays scrubbed if it may have been sent. */
void secret_history_retire(struct secret_history *history, int64_t now);
/*
 * Makes `value`, which may be NULL, the current one, and takes a reference to it. It fails, and the
 * current value stays, if values come too fast or no room can be made.
 */
MUST_USE bool secret_history_add(struct secret_history *history, struct secret *value,
                                 int64_t valid_until, int64_t now, struct error *err);
/* Whether the values that may not be dropped fill no more than a quarter of the room. */
bool secret_history_has_spare_room(const struct secret_history *history, int64_t now);
/* Ends a lease of this version. */
void secret_history_release(struct secret_history *history, uint64_t version);

/*
 * Has the proxy scrub the current value on `hosts`, each of which has a space before and after it.
 * The value stays scrubbed on hosts that a reload has taken away.
 */
void secret_history_scrub(struct secret_history *history, const char *hosts);
/*
 * Has the proxy forget every value. The current one and tokens that are still valid are kept: an
 * upstream may show one to a later session, so the next secret_history_scrub brings them back.
 */
void secret_history_unscrub(struct secret_history *history, int64_t now);
/* Gives a new proxy every value that the last one was scrubbing. */
void secret_history_announce(const struct secret_history *history);
void secret_history_free(struct secret_history *history);
