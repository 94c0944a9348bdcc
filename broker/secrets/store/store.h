/*
 * The encrypted store, in STATE/store/. Every operation unlocks it if need be, and sees the file as
 * it is at that moment, whoever wrote it. Names and values are copied at once. A change is made
 * only once the audit log has its records, and is made even if its operation is cleared meanwhile.
 */
#pragma once

#include "broker/secrets/vault/vault.h"

#define STORE_VALUE_MAX (256 * KIB)

struct audit;
struct store;

/* It borrows `state`, and opens nothing yet. */
ALLOCATES struct store *store_new(struct event_base *loop, const char *state, struct vault *vault,
                                  struct source_reader reader);
/* Borrows `settings` until the next call. The next operation asks the key's source again. */
void store_configure(struct store *store, const struct store_settings *settings);
/* Borrows the instance's log. While it has none, each change is recorded in a chain of its own. */
void store_set_audit(struct store *store, struct audit *audit);
/* Whether a change has been asked for and has not ended. */
bool store_is_changing(const struct store *store);
void store_free(struct store *store);

/* Gives the value as it was put, or ASYNC_ABSENT. */
void store_get(struct store *store, const char *name, struct async_op *op);
/* Asks the key's source afresh whether the store opens or, if there is none, can be locked. */
void store_check(struct store *store, struct async_op *op);
/*
 * For a refresh token: puts `value` if the entry is still `before`; otherwise the result is
 * ASYNC_ABSENT. NULL stands for no entry. With `before` as its `value`, it proves that the store
 * can be written.
 */
void store_swap(struct store *store, const char *name, const struct secret *before,
                const struct secret *value, struct async_op *op);

/* The rest is for `postern secret` and `login`. `action` is a literal for the audit log. */

/* ASYNC_OK means that the value is on the disk. It creates the store if there is none. */
void store_put(struct store *store, const char *action, const char *name,
               const struct secret *value, struct async_op *op);
/*
 * Puts all of `entries` (entries.h) or none. Unless it `replaces`, another value under one of the
 * names means ASYNC_ABSENT. Both functions give the effects (entries_compare) as `text`.
 */
void store_put_all(struct store *store, const char *action, struct secret *entries, bool replaces,
                   struct async_op *op);
/* ASYNC_ABSENT if there was no such entry. */
void store_remove(struct store *store, const char *name, struct async_op *op);
/* Gives the names as `text`, in order, each with a line end. */
void store_list(struct store *store, struct async_op *op);
/*
 * Encrypts everything under a new data key, locked as the policy says. `old` says how the store is
 * locked at present, and lasts until the operation ends; NULL means as the policy says.
 */
void store_rekey(struct store *store, const struct store_settings *old, struct async_op *op);
/* Whether the store takes this name and a value of this length. */
MUST_USE bool store_check_entry(struct span name, size_t length, struct error *err);
