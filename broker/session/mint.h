/* Mints a token for a session: checks what is asked for, records it, and only then gives it out. */
#pragma once

#include "broker/session/session.h"

struct minting {
    /* The caller sets these. */
    const char *credential;
    struct token_limits limits; /* a ttl of 0 asks for the default; the scope is the minting's */
    struct match_budget budget; /* for comparing the scope with the credential's hosts */

    /* After success. */
    const struct token *token;
    struct buf text;
    struct buf scope; /* as JSON: a list of rules, or null */
    int64_t expires_at;

    enum refusal refusal; /* after failure */
};

MUST_USE bool mint_token(struct runtime *runtime, struct session *session, struct minting *minting,
                         struct error *err);
void minting_free(struct minting *minting);
#define AUTO_MINTING AUTO(minting_free)
