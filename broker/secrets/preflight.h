/*
 * Tries a credential when a policy is loaded, so that the operator hears of a mistake before a
 * request does. Only inputs that are quick to read are fetched; of a command, only the program is
 * found.
 */
#pragma once

#include "broker/secrets/types/type.h"

/* One credential's inputs. An errand is PENDING if its input was not fetched. */
struct trial {
    struct errand items[KIND_INPUTS_MAX];
    const struct error *failure; /* of the one errand that was refused, or NULL */
};

/* A run reads only what its own agent is granted, and the password of `network.via`. Takes NULL. */
bool trial_wants(const struct policy *policy, const struct credential *credential);
/* Whether the credential needs a store that is too slow to open during a trial. */
bool trial_needs_slow_store(const struct policy *policy, const struct credential *credential);

/* Fills a zeroed trial, which must stay in place. */
void trial_run(struct trial *trial, struct sources *sources, const struct credential *credential,
               bool is_store_open);
/* Leaves every errand PENDING. */
void trial_drop(struct trial *trial);

/* One for each credential of the sources' policy, in its order. */
ALLOCATES struct trial *trial_run_all(struct sources *sources, bool is_store_open);
void trial_free_all(struct trial *trials, const struct policy *policy);
