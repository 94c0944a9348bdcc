/*
 * The client of the policy's Vault or OpenBao. It logs in when it must, renews its token, and logs
 * in again when that has run out or was revoked. It revokes the tokens of its own logins, and never
 * one that it was given. Vault's answers never go into an error.
 */
#pragma once

#include <jansson.h>

#include "broker/secrets/sources/sources.h"

/* It sends nothing yet. */
struct vault *vault_new(struct sources *sources);
/* Logs in ahead of need, so that a token is renewed even if no request comes for days. */
void vault_warm(struct vault *vault);
/*
 * Comes before a load takes effect. If `next` has other settings, it revokes the token while the
 * network settings that reach its Vault still hold. If not, the next refusal brings a new login.
 */
void vault_prepare_reload(struct vault *vault, const struct policy *next);
/* For new settings: forgets the token, and fails the questions that are open. */
void vault_start_over(struct vault *vault);
/*
 * Stops it, and runs the loop until its tokens are revoked, for at most two seconds and not beyond
 * `deadline` on the steady clock. Not from within a callback, unless it has been stopped.
 */
void vault_log_out(struct vault *vault, int64_t deadline);
/* Drops its own errands and calls, and revokes nothing. No question is answered from then on. */
void vault_stop(struct vault *vault);
/* It has been stopped, and has no question open. */
void vault_free(struct vault *vault);

/* Nothing in it is needed once vault_ask returns. */
struct vault_question {
    const char *path;   /* what follows /v1/, not escaped */
    const json_t *body; /* NULL for a GET */
    /* Fills the errand's bytes, or its error, from a good answer. */
    bool (*pick)(const json_t *answer, const char *field, struct errand *errand);
    const char *field;
};

/* Vault's "no", and a failure of `pick`, is ERRAND_REFUSED. */
void vault_ask(struct vault *vault, const struct vault_question *asked, struct errand *errand);
