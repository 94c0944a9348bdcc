/*
 * Fetches a secret from its source: a variable, a file, a command, the store or Vault. A new source
 * is one function and one row in sources.c. No error quotes a source's contents.
 */
#pragma once

#include "broker/secrets/async_op.h"
#include "policy/policy.h"

struct sources {
    struct event_base *loop;
    const char *state;           /* the state directory */
    const struct policy *policy; /* the current one: keep no part of it over a turn of the loop */
    struct http *http;
    struct store *store;
    struct vault *vault;
    struct commands *commands;
};

/* It borrows `state`, and opens nothing. Call sources_configure before the first fetch. */
ALLOCATES struct sources *sources_new(struct event_base *loop, const char *state);
/*
 * Borrows `policy` until the next call; the previous policy must still exist. `trust` and `roots`
 * are PEM, for the HTTP client. Fetches that are running go on.
 */
void sources_configure(struct sources *sources, const struct policy *policy, struct span trust,
                       struct span roots);
/* Every operation must have been cleared. Takes NULL. */
void sources_free(struct sources *sources);

/* Whether the value comes from a program or over the network. */
bool source_is_external(const struct source *source);
/* Whether a fetch is quick: it runs no program, derives no key and sends nothing. */
bool source_is_local(const struct policy *policy, const struct source *source);

/* Gives `op` the normalized secret and its lifetime. `source` is needed only until this returns. */
void source_fetch(struct sources *sources, const struct source *source, enum source_use use,
                  struct async_op *op);
/* The same for a source that may be changing: a file is read only when its writer has finished. */
void source_refetch(struct sources *sources, const struct source *source, enum source_use use,
                    struct async_op *op);
/* Fetches and runs the loop until `op` has ended, for commands that have nothing else to do. */
MUST_USE bool source_fetch_now(struct sources *sources, const struct source *source,
                               enum source_use use, struct async_op *op, struct error *err);
