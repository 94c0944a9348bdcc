/* `postern login`: a user grants an `oauth2:` credential, and the result is kept in the store. */
#pragma once

#include "broker/secrets/commands/oneshot.h"
#include "broker/secrets/types/oauth.h"

/* Its arguments are {"credential": NAME, "flow": "device", "browser" or null, "opens": BOOL}. */
once_fn once_login;

struct login {
    struct once *once;
    const struct type_config *type_config;
    bool opens_browser;
    struct oauth oauth;
    int signal_number; /* of one that has come to end the command, or 0 */
};

/* A flow talks to the user, and on success leaves the token endpoint's answer in `oauth`. */
MUST_USE bool login_by_device(struct login *login, struct error *err);
MUST_USE bool login_by_browser(struct login *login, struct error *err);

/* For the flows. Waits for the answer, and fails unless it is good. */
MUST_USE bool login_post(struct login *login, const char *url, const struct buf *form,
                         struct error *err);
/* Runs the loop for this long, or until something calls event_base_loopbreak. A signal that
 * ends the command does so after Vault's token has been revoked. */
void login_wait(struct login *login, int64_t delay);
