/* `postern login`: a user grants an `oauth2:` credential, and the grant is kept in the store. */
#pragma once

#include "broker/secrets/commands/oneshot_command.h"
#include "broker/secrets/types/oauth_client.h"

struct login {
    struct sources *sources;
    const struct type_config *config;
    bool opens_browser;
    struct oauth_client client;
    struct async_op request;
    int signal_number; /* of a signal that has come to end the command, or 0 */
};

/* A flow talks to the user, and on success leaves the token endpoint's response in `client`. */
MUST_USE bool login_by_browser(struct login *login, struct error *err);

/* For the flows. Waits for the response, and fails unless it is good. */
MUST_USE bool login_post(struct login *login, const char *url, const struct buf *form,
                         struct error *err);
/*
 * Runs the loop for this long, or until something calls event_base_loopbreak. A signal that ends
 * the command does so after Vault's token has been revoked.
 */
void login_wait(struct login *login, int64_t delay);
