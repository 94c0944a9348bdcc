/* The broker's token for Vault: getting one, keeping it alive, and revoking one that it has made.
 */
#pragma once

#include <sys/queue.h>

#include "broker/secrets/vault/wire.h"

struct vault_login {
    struct sources *sources;
    /* A login has ended; `err` is NULL if `token` is now as good as it can be. */
    void (*ended)(struct vault_login *, enum errand_outcome outcome, const struct error *err);

    char *token;          /* in secret memory, or NULL */
    uint64_t token_count; /* how many there have been */
    int64_t expires_at;
    bool is_busy;
    bool may_be_outdated; /* its role's policies may have changed, and a token keeps those it had */
    int64_t
        blind_login_at; /* the earliest next login for a refusal that lookup-self cannot judge */

    struct errand role, proof;
    struct http_call *looking_up, *renewing;
    struct event *renewal;
    struct own_token *coming;       /* the login that has been sent */
    struct own_token *own;          /* of `token`, unless the user gave that */
    LIST_HEAD(, own_token) retired; /* those that are not revoked yet */
};

bool vault_login_is_valid(const struct vault_login *login);
/*
 * For a token that is missing, has run out or was refused. One of our own that Vault still knows is
 * kept. Does nothing while a login is under way. A failure leaves the present token as it is.
 */
void vault_login_start(struct vault_login *login);
/* Forgets the token and cancels a login; what is our own is revoked. It can be started again. */
void vault_login_drop(struct vault_login *login);
/* Drops it, and gives up on the revocations that are under way. */
void vault_login_free(struct vault_login *login);
