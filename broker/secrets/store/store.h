/*
 * The encrypted store, in STATE/store/. Every call unlocks it if need be and sees the file as it is
 * now, whoever wrote it. Names and values are copied at once. A change is made only once the audit
 * log has its records. In an instance, nothing here blocks the loop.
 */
#pragma once

#include "broker/secrets/sources/sources.h"
#include "policy/keeping.h"

#define STORE_VALUE_MAX (256 * KIB)

struct audit;

/* It opens nothing yet. */
struct store *store_new(struct sources *sources);
/* Borrows the instance's log. While it has none, each change is recorded in a chain of its own. */
void store_use_audit(struct store *store, struct audit *audit);
/* Makes the next call ask the key's source again, as after a reload. */
void store_doubt_key(struct store *store);
/* Whether a change has been asked for and has not ended. */
bool store_is_changing(const struct store *store);
void store_free(struct store *store);

/* Gives the value as it was put, or ERRAND_ABSENT. */
void store_get(struct store *store, const char *name, struct errand *errand);

/*
 * For a login. ERRAND_OK means that it is on the disk. It makes the store if there is none. A
 * change that has been asked for is made even if its errand is dropped, and a stopping broker waits
 * a bit for it.
 */
void store_put(struct store *store, const char *name, struct span value, struct errand *errand);
/*
 * For a refresh: the same, if the entry is still `before`; otherwise ERRAND_ABSENT, and nothing
 * changes. An empty value stands for no entry. With `before` as its `value`, it proves that the
 * store can be written.
 */
void store_swap(struct store *store, const char *name, struct span before, struct span value,
                struct errand *errand);
/* ERRAND_ABSENT if there was none. */
void store_remove(struct store *store, const char *name, struct errand *errand);

/* Asks the key's source afresh whether the store opens or, if there is none, can be locked. */
void store_check(struct store *store, struct errand *errand);

/* The rest is for `postern secret`. This gives the names in order, each with a line end. */
void store_list(struct store *store, struct errand *errand);
/*
 * Puts all of `entries` (broker/secrets/store/entries.h) or none, and gives their effects
 * (entries_compare). Unless it `replaces`, another value under one of the names means
 * ERRAND_ABSENT, with the effects that there would have been. `action` is a literal for the audit
 * log.
 */
void store_put_all(struct store *store, const char *action, struct span entries, bool replaces,
                   struct errand *errand);
/*
 * Encrypts everything under a new data key, locked as the policy says. `old` says how it is locked
 * now, and lasts until the errand ends.
 */
void store_rekey(struct store *store, const struct store_settings *old, struct errand *errand);
/* Whether the store takes this name and value. */
MUST_USE bool store_check_entry(struct span name, struct span value, struct error *err);
