/*
 * Tries a secret's inputs when a policy is loaded, so that the operator hears of a mistake before a
 * request does. Only local inputs are fetched. A command is looked for, and not run.
 */
#pragma once

#include "broker/secrets/types/type.h"

enum preflight_mode {
    PREFLIGHT_LOAD,
    PREFLIGHT_STORE_OPEN, /* the store's slow key is at hand, so its entries are fetched too */
    PREFLIGHT_RETRY,      /* after a failure, when somebody may be writing the file */
};

struct preflight {
    struct async_op op; /* ASYNC_OK or ASYNC_REFUSED, at the end */
    enum preflight_mode mode;
    /* Each is idle unless it was fetched. After a failure, exactly one is ASYNC_REFUSED. */
    struct async_op inputs[CREDENTIAL_INPUTS_MAX];

    /* Private. */
    struct secret_spec spec;
    struct async_op store;
    size_t running;
};

/* It borrows the policy of `sources` and `spec` until it is freed. `done` may be NULL. */
ALLOCATES struct preflight *preflight_start(struct sources *sources, const struct secret_spec *spec,
                                            enum preflight_mode mode, async_fn *done,
                                            void *context);
/* Cancels it if it is running. Takes NULL. */
void preflight_free(struct preflight *preflight);

/* Whether the secret needs a store that is too slow to open during a load. */
bool preflight_needs_slow_store(const struct policy *policy, const struct secret_spec *spec);

/* Adds the files that the broker reads for the secrets that the policy uses. */
void preflight_list_files(const struct policy *policy, struct strlist *paths);
