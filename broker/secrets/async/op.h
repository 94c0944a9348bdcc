/*
 * Something asked for that may take time: a fetch from a source, a call to the store or to Vault.
 * The asker owns the struct, zeroes it, sets `done` and keeps it in place until `done` is called or
 * errand_drop is. `done` is called once, and may be called before the starting function returns,
 * so start an errand as the last thing that a function does. `done` may drop or reuse the errand.
 */
#pragma once

#include "common/buf.h"
#include "common/error.h"

#define ERRAND_FOREVER (INT64_MAX / 4)

enum errand_outcome {
    ERRAND_PENDING,
    ERRAND_OK,
    ERRAND_FAILED,  /* perhaps in passing: what it gave earlier may still be right */
    ERRAND_REFUSED, /* for certain, as with a wrong key: what it gave earlier is void */
    ERRAND_ABSENT,  /* the place is in order, and has no such entry */
};

struct errand {
    void (*done)(struct errand *); /* may be NULL */

    enum errand_outcome outcome;
    struct buf bytes; /* if it is OK */
    struct error err; /* if it is not */
    bool is_mistyped; /* it failed because what is there is unfit, not because nothing is */

    /* What a source says of its bytes. Times are milliseconds from now. */
    int64_t fresh_for; /* when to look again */
    int64_t valid_for; /* how long they serve unless a look begins */
    int64_t grace;     /* how long they serve after that look has begun, if none succeeds */
    bool is_unsettled; /* they may be half written */
    bool is_remote;    /* they are in a file that a server or another program provides */

    /* The doer's own. */
    void (*cancel)(struct errand *);
    void *doing;
    /* Set by a layer between asker and doer, which may change an OK into a failure. */
    bool (*refine)(struct errand *);
    char *refining;   /* where the bytes are from, for mem_free; the doer may be more exact */
    bool is_verbatim; /* that place has no quoting of its own */
};

/* For the doer. Each calls `done`. */
void errand_end(struct errand *errand, enum errand_outcome outcome);
void errand_give(struct errand *errand, struct span bytes);

/* Cancels it if it is under way, wipes it and makes it ready for use again, with its `done`. */
void errand_drop(struct errand *errand);
#define AUTO_ERRAND AUTO(errand_drop)
