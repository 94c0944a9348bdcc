/*
 * The client of the policy's Vault or OpenBao. It logs in when it must, renews its token, and logs
 * in again when that has expired or was revoked. It revokes the tokens of its own logins, and never
 * one that it was given. No body of a response goes into an error.
 */
#pragma once

#include "broker/httpclient/client.h"
#include "broker/secrets/async_op.h"

struct vault;

/* It sends nothing yet. */
ALLOCATES struct vault *vault_new(struct event_base *loop, struct http *http,
                                  struct source_reader reader);
/*
 * Borrows `settings` until the next call. If they differ from the last ones, it revokes its token
 * and fails the open requests. If not, Vault's next refusal brings a new login.
 */
void vault_configure(struct vault *vault, const struct vault_settings *settings);
/* Logs in ahead of need, so that the token is renewed even if no request comes for days. */
void vault_keep_logged_in(struct vault *vault);

/* For each of these three, a refusal by Vault or an unusable response is ASYNC_REFUSED. */

/* Gives one field of the newest version of a secret in KV version 2. `path` is MOUNT/PATH. */
void vault_read(struct vault *vault, const char *path, const char *field, struct async_op *op);
/* Gives the ciphertext as the operation's `text`. `key` is MOUNT/KEY, of the transit engine. */
void vault_encrypt(struct vault *vault, const char *key, const struct secret *plaintext,
                   struct async_op *op);
void vault_decrypt(struct vault *vault, const char *key, const char *ciphertext,
                   struct async_op *op);

/*
 * Stops it, and runs the loop until its tokens are revoked, for at most two seconds and not beyond
 * `deadline` on the steady clock. Never call it from a callback.
 */
void vault_log_out(struct vault *vault, int64_t deadline);
/* Clears its own operations and calls, and revokes nothing. No request ends from then on. */
void vault_stop(struct vault *vault);
/* It must have been stopped, and have no request open. */
void vault_free(struct vault *vault);
