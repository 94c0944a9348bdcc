/*
 * Where sessions and their tokens are kept between restarts. A session is one JSON record under its
 * id, with its settings, its scopes and the tokens that must outlive the broker: the placeholders.
 * A record holds only the digests of tokens and of the password (P4).
 */
#pragma once

#include <event2/event.h>
#include <jansson.h>

#include "common/error.h"
#include "common/mem.h"

#define SESSION_ID_LENGTH 12
/* The most callbacks that may wait in `await` for one session. */
#define STORAGE_WAITERS_MAX 1024

typedef bool storage_load_fn(void *context, const char *id, json_t *record, struct error *err);
/* `is_durable` is false if a power cut may yet undo a change. */
typedef void storage_done_fn(void *context, bool is_durable);

/* An implementation embeds this as its first member. */
struct storage {
    /* Calls `load` for each record. One that fails to load is logged, and left as it is. */
    bool (*load_all)(struct storage *, storage_load_fn *load, void *context, struct error *err);
    /* The record is durable when this returns. */
    bool (*save)(struct storage *, const char *id, const json_t *record, struct error *err);
    /*
     * For changes that an agent makes, which must not block the loop. The record survives a crash
     * of Postern at once, and a power cut once `await` says so.
     */
    bool (*save_async)(struct storage *, const char *id, const json_t *record, struct error *err);
    /* Calls `done` once, now or from the loop, when the session's saves so far have ended. */
    void (*await)(struct storage *, const char *id, storage_done_fn *done, void *context);
    /* The removal is durable when this returns. The record need not exist. */
    bool (*remove)(struct storage *, const char *id, struct error *err);
    /* Completes the saves that are under way. */
    void (*free)(struct storage *);
};

/* For a run: sessions live in the broker's memory alone, and end with it. */
struct storage *storage_in_memory(void);
/* For `serve`: each record is the file `directory`/ID.json. */
ALLOCATES struct storage *storage_in_files(struct event_base *loop, const char *directory);
