/* JSON Web Tokens signed with RS256, which is what GitHub and Google take. */
#pragma once

#include "common/json.h"

/* How far back `iat` is set, for a clock that runs ahead of the server's. In seconds. */
#define JWT_LEEWAY 60

/* Fails unless `pem` is an RSA private key with no passphrase. The error quotes none of it. */
MUST_USE bool jwt_check_key(const char *pem, struct error *err);

/* Adds the token. It sets `iat` and, `seconds` after that, `exp`. `key_id` may be NULL. */
MUST_USE bool jwt_sign(struct buf *out, json_t *claims, int seconds, const char *pem,
                       const char *key_id, struct error *err);
