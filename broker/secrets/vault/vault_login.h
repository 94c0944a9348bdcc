/* The broker's Vault token: getting one, renewing it, and revoking one that the broker has made. */
#pragma once

#include <sys/queue.h>

#include "broker/httpclient/client.h"
#include "broker/secrets/async_op.h"

struct vault_login {
    /* The owner sets these. */
    struct event_base *loop;
    struct http *http;
    struct source_reader reader;
    const struct vault_settings *settings;
    /* A login has ended. With ASYNC_OK, `token` is as good as it can be; else `err` is filled. */
    void (*done)(void *context, enum async_status status, const struct error *err);
    void *context;
    bool may_be_outdated; /* a token keeps the policies that its role had at the login */

    struct secret *token;           /* or NULL */
    uint64_t token_number;          /* grows with each new token */
    LIST_HEAD(, own_token) retired; /* those that are not revoked yet */

    /* Private. */
    int64_t expires_at;
    bool is_running;
    int64_t next_blind_login; /* the earliest, for a refusal that lookup-self cannot explain */
    struct async_op role, proof;
    struct http_call *lookup, *renewal;
    struct event *renewal_timer;
    struct own_token *requested; /* of the login that has been sent */
    struct own_token *own;       /* of `token`, unless the user gave that */
};

bool vault_login_is_valid(const struct vault_login *login);
/*
 * For a token that is missing, has expired or was refused. One of our own that Vault still knows is
 * kept. Does nothing while a login is running. A failure leaves the current token as it is.
 */
void vault_login_start(struct vault_login *login);
/* Cancels a login, forgets the token and revokes it if it is our own. A login may follow. */
void vault_login_drop(struct vault_login *login);
/* The same, but it gives up on all revocations. */
void vault_login_free(struct vault_login *login);
