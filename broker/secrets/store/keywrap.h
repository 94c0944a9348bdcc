/*
 * The store's header. It holds the data key, which encrypts the entries, wrapped by the store's
 * lock: the user's key, a passphrase or a key of Vault's transit engine.
 */
#pragma once

#include "broker/secrets/vault/vault.h"

struct keywrap {
    struct event_base *loop;
    struct vault *vault;
    struct source_reader reader;

    /* The last result of scrypt, so that it runs only once, and a digest of its inputs. */
    struct secret *scrypt_key, *scrypt_inputs;
};

/*
 * Gives the data key, with the lifetime of the user's key. A wrong key is ASYNC_REFUSED. `settings`
 * are needed only until this returns.
 */
void keywrap_open(struct keywrap *keywrap, const struct store_settings *settings,
                  struct span header, struct async_op *op);
/* Gives a new data key, and its header as the operation's `text`. */
void keywrap_create(struct keywrap *keywrap, const struct store_settings *settings,
                    struct async_op *op);
/* Every operation must have been cleared. */
void keywrap_free(struct keywrap *keywrap);
