/*
 * postern-broker's second entry, beside the server's: it runs one command, such as `postern secret
 * set`, and exits. `postern` executes it in its own place, so it has the user's terminal, and no
 * other program ever holds the store's key.
 */
#pragma once

#include "broker/secrets/sources/sources.h"
#include "common/json.h"

/* The program's status for a mistake of the user's, as in the policy. */
#define EXIT_USAGE 2

/* The program's main, for the JSON request in its argument. Gives the exit status. */
int oneshot_main(const char *text);

/* Each command is a function here and a row in oneshot.c. */

struct oneshot {
    struct sources *sources; /* with the loop and the policy, which is empty if there is no file */
    const json_t *arguments;
    bool is_usage_error; /* a command that fails sets it, for exit status 2 in place of 1 */
};

typedef bool oneshot_fn(struct oneshot *oneshot, struct error *err);

/* Begins an operation that the command will wait for with async_wait. */
static inline struct async_op *oneshot_begin(const struct oneshot *oneshot, struct async_op *op)
{
    return async_begin(op, oneshot->sources->loop, NULL, NULL);
}

/* Whether the source can be read with no program, prompt or network, though perhaps slowly. */
static inline bool oneshot_is_offline(const struct oneshot *oneshot, const struct source *source)
{
    const struct policy *policy = oneshot->sources->policy;
    bool needs_passphrase =
        source->kind == SOURCE_STORE && policy->store.lock == STORE_LOCK_PASSPHRASE;
    return source_is_local(policy, needs_passphrase ? &policy->store.source : source);
}

/* `postern secret`. */
oneshot_fn oneshot_secret_set, oneshot_secret_list, oneshot_secret_remove, oneshot_secret_import,
    oneshot_secret_rekey;

/* Its arguments are {"credential": NAME, "flow": "device", "browser" or null, "opens": BOOL}. */
oneshot_fn oneshot_login;

/* Their files describe their input and output. */
oneshot_fn oneshot_check, oneshot_describe_login, oneshot_search, oneshot_search_history,
    oneshot_search_imports;
