/*
 * How a credential's value is made from its inputs. A kind is one file and one row. It only makes
 * one value when it is asked to. The holding fetches and watches the inputs, asks once for a burst
 * and again before the value expires, backs off after failures and holds requests meanwhile.
 */
#pragma once

#include "broker/secrets/sources/sources.h"

#define KIND_INPUTS_MAX 3

/*
 * One making of a value. A reload does not interrupt it, though the holding discards the value if
 * the recipe has changed. So a driver copies what it needs of the policy before `renew` returns.
 */
struct renewal {
    struct sources *sources; /* the loop, the HTTP client and the store: they outlive a reload */
    const char *name;        /* the credential's */
    const struct credential *credential; /* NULL once `renew` has returned */
    const char *inputs[KIND_INPUTS_MAX]; /* tidied, until the renewal ends; NULL if there is none */

    /* The driver's own. It is kept from one renewal to the next for as long as the recipe is. */
    void *state;
    /* The driver sets it while to stop would lose something. A stopping broker then waits a bit. */
    bool must_finish;
};

struct kind_input {
    enum source_use use;
    bool is_concealed;  /* the proxy scrubs it, and so learns it: never long-lived material */
    bool is_kept;       /* the kind writes its successors to the store, which must then work */
    bool may_be_absent; /* a store that lacks the entry gives NULL and is no mistake */
    /*
     * For a grant. Whether a changed `text` is of the grant that the last value was made from. If
     * so that value goes on, and otherwise it is void at once. Either argument may be NULL.
     */
    bool (*is_same_grant)(const void *state, const char *text);
};

struct kind_driver {
    struct kind_input inputs[KIND_INPUTS_MAX];
    /* Those that the value was made from stay readable, as `holding->inputs[i].text`. */
    bool keeps_inputs;
    /* The value only names a key, as an AWS key id does. It is no secret, and is not scrubbed. */
    bool makes_identifier;
    /* Its values are tokens from a provider, so renewing one that an upstream rejects may help. */
    bool issues_tokens;

    /* May be NULL. Finds mistakes at start and reload, if every input is quick to read. */
    bool (*check)(const struct credential *credential, const char *const *inputs,
                  struct error *err);
    /* Leads, at once or later but in a bounded time, to renewal_succeed or renewal_fail. */
    void (*renew)(struct renewal *renewal);
    /* May be NULL. Cancels whatever is under way and frees a `state` that is not NULL. */
    void (*free_state)(void *state);
};

/*
 * Ends a renewal, which may free the state: do nothing after it. `value` is copied, checked like
 * any secret for a header, and scrubbed. `lifetime` is in milliseconds from now, or ERRAND_FOREVER
 * for a value that lasts until an input changes.
 */
void renewal_succeed(struct renewal *renewal, struct span value, int64_t lifetime);
/* `err` goes to the operator's log. The next try waits at least `back_off`, which may be 0. */
void renewal_fail(struct renewal *renewal, const struct error *err, int64_t back_off);

/* A plain `from:`, whose value is its one input. */
extern const struct kind_driver kind_plain;

/* The table of kinds. */
const struct kind_driver *kind_of(const struct credential *credential);
