/*
 * Credential types. A type says which inputs a credential has, how a value is made from them, and
 * how that value is applied to a request. It keeps no time: the cache fetches the inputs, asks for
 * one refresh at a time and backs off after failures. A new type is one file and one row in type.c.
 */
#pragma once

#include "broker/secrets/sources/sources.h"
#include "ipc/auth.h"

/* One secret that the policy calls for. It points into the policy. */
struct secret_spec {
    const char *name;
    const struct credential_type *type;
    const struct source *inputs[CREDENTIAL_INPUTS_MAX]; /* NULL for each that is not given */
    /* It is for one of these two; the other is NULL. */
    const struct credential *credential;
    const struct via *via;
};

/* Gives each in turn, but no optional credential that is absent. Start with `*cursor` at 0. */
bool secret_spec_next(const struct policy *policy, size_t *cursor, struct secret_spec *spec);
/* Whether the agent, which may be NULL, can come to need the secret. */
bool secret_spec_is_for(const struct secret_spec *spec, const struct agent *agent);
/* The same as secret_spec_next, but a run gets only the secrets that its own agent can need. */
bool secret_spec_next_used(const struct policy *policy, size_t *cursor, struct secret_spec *spec);

/* The current value of a secret. */
struct secret_value {
    struct secret *secret; /* P1: this one is scrubbed from responses */
    uint64_t scrub_id;
    struct secret *const *inputs; /* that it was taken from, if the type has no `refresh` */
};

struct refresh;

struct input_rules {
    enum source_use use;
    bool is_identifier; /* it only names a key, and is no secret */
    bool is_stored;     /* the type saves its successors in the store, which may lack it at first */
    /*
     * For a refresh token: whether a changed input belongs to the grant that the current value came
     * from. If not, that value is void at once. Either argument may be NULL.
     */
    bool (*is_same_grant)(const void *state, const struct secret *input);
};

/* Whether a finished fetch gives the type an input that it can work with, or rightly none. */
bool input_is_acceptable(const struct input_rules *rules, const struct source *source,
                         enum async_status status);

struct credential_type {
    struct input_rules inputs[CREDENTIAL_INPUTS_MAX];
    /* May be NULL. Finds mistakes in the inputs at a load, if all of them are local. */
    bool (*check)(struct secret *const *inputs, struct error *err);

    /*
     * Gets a token from a provider, and ends the refresh (refresh.h) in a bounded time.
     * A reload does not interrupt it, so `config` is needed only until this returns. If this is
     * NULL, the value is the input number `value_input`.
     */
    void (*refresh)(struct refresh *refresh, const struct type_config *config);
    size_t value_input;
    /* Cancels any work, and frees a `state` that is not NULL. */
    void (*free_state)(void *state);

    /* Fills a zeroed `auth`, or returns false if the slot does not suit. `slot` may be NULL. */
    bool (*apply)(const struct secret_spec *spec, const struct secret_value *value,
                  const struct auth_slot *slot, struct auth *auth);
};

/* The `apply` of most types: the value replaces the agent's token, or goes in an added header. */
bool apply_as_token(const struct secret_spec *spec, const struct secret_value *value,
                    const struct auth_slot *slot, struct auth *auth);

extern const struct credential_type credential_type_oauth2, credential_type_aws,
    credential_type_github_app, credential_type_google, credential_type_via;
