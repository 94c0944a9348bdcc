/*
 * An asynchronous operation: a fetch from a source, or a call to the store or to Vault.
 *
 *     source_fetch(sources, source, use, async_begin(&self->op, loop, on_fetched, self));
 *
 * The caller owns the struct, and keeps it in place until the operation has ended or been cleared.
 * The callback always runs from the event loop, never inside the function that starts the
 * operation. It may clear or reuse the struct.
 */
#pragma once

#include <event2/event.h>

#include "common/buf.h"
#include "common/secret.h"
#include "policy/source.h"

/* A duration that is safe to add to a time. */
#define LIFETIME_FOREVER (INT64_MAX / 4)

enum async_status {
    ASYNC_IDLE,
    ASYNC_RUNNING,
    ASYNC_OK,
    ASYNC_FAILED,  /* perhaps only for now, so an earlier result may still be right */
    ASYNC_REFUSED, /* for certain, as with a wrong key, so earlier results are void */
    ASYNC_ABSENT,  /* the store works, and has no such entry */
};

/* How long a fetched secret may be used, in milliseconds. */
struct lifetime {
    int64_t fresh; /* from now, until it should be fetched again */
    int64_t valid; /* from now, until it must not be used */
    int64_t grace; /* if the next fetch starts while it is valid: from then, until one succeeds */
};

/* A local source is read again only for a request, and no more often than this. */
#define SOURCE_LOCAL_FRESH 250
/* How long its last value serves if it can no longer be read. */
#define SOURCE_LOCAL_VALID (SOURCE_LOCAL_FRESH + INT64_C(60000))

typedef void async_fn(void *context);

struct async_op {
    enum async_status status;
    struct secret *value;
    struct lifetime lifetime;
    struct buf text;  /* a result that is no secret, such as a list of names */
    struct error err; /* unless the status is ASYNC_OK */
    bool is_mistyped; /* the source has a value, but it is unusable */

    /* The implementation sets these if it has work to stop when the operation is cleared. */
    async_fn *cancel;
    void *job;

    /* Private. */
    async_fn *done;
    void *context;
    struct event *delivery;
    enum async_status result;
};

/* Clears `op`, marks it as running and returns it. `done` may be NULL. */
struct async_op *async_begin(struct async_op *op, struct event_base *loop, async_fn *done,
                             void *context);
/* For the implementation. The status changes just before `done` is called. */
void async_finish(struct async_op *op, enum async_status status);

/* Runs the operation's loop until it has ended. */
void async_run(struct async_op *op);
/* The same, but it fails, with the operation's error, unless that ends as ASYNC_OK. */
MUST_USE bool async_wait(struct async_op *op, struct error *err);

/* Cancels the operation if it is running, and frees its results. Takes a zeroed struct. */
void async_clear(struct async_op *op);
#define AUTO_ASYNC AUTO(async_clear)

/* Runs the loop until `is_busy` is false, for at most `timeout`. False if the time ran out. */
bool async_drain(struct event_base *loop, bool (*is_busy)(const void *context), const void *context,
                 int64_t timeout);

/* A secret's purpose, which says how it is normalized and checked (sources/normalize.h). */
enum source_use {
    SOURCE_FOR_HEADER,    /* one line, long enough to scrub */
    SOURCE_FOR_LINE,      /* one line of any length, such as a client secret */
    SOURCE_FOR_TEXT,      /* any number of lines, such as PEM or JSON */
    SOURCE_FOR_UNLOCKING, /* the passphrase that has locked the store, even if it seems mistyped */
    SOURCE_FOR_KEY,       /* the store's key, which may be binary */
};

/*
 * The store and Vault are sources, and they also need secrets of their own, such as the store's
 * key, which may come from any other source. They fetch those through this callback.
 */
struct source_reader {
    void (*fetch)(void *context, const struct source *, enum source_use, struct async_op *);
    void *context;
};
