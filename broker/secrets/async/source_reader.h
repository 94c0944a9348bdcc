/*
 * The store and Vault are sources, and they also need secrets of their own, such as the store's
 * key, which may come from any other source. They fetch those through this callback.
 */
#pragma once

#include "broker/secrets/async/op.h"
#include "policy/source.h"

/* A secret's purpose, which says how it is normalized and checked (sources/normalize.h). */
enum source_use {
    SOURCE_FOR_HEADER,    /* one line, long enough to scrub */
    SOURCE_FOR_LINE,      /* one line of any length, such as a client secret */
    SOURCE_FOR_TEXT,      /* any number of lines, such as PEM or JSON */
    SOURCE_FOR_UNLOCKING, /* the passphrase that has locked the store, even if it seems mistyped */
    SOURCE_FOR_KEY,       /* the store's key, which may be binary */
};

/* A local source is read again only for a request, and no more often than this. */
#define SOURCE_LOCAL_FRESH 250
/* How long its last value serves if it can no longer be read. */
#define SOURCE_LOCAL_VALID (SOURCE_LOCAL_FRESH + INT64_C(60000))

struct source_reader {
    void (*fetch)(void *context, const struct source *, enum source_use, struct async_op *);
    void *context;
};
