/* JSON Web Tokens signed with RS256, as GitHub and Google take them. */
#pragma once

#include "common/json.h"
#include "common/secret.h"

/* Fails unless `pem` is an RSA private key with no passphrase. The error quotes none of it. */
MUST_USE bool jwt_check_key(const struct secret *pem, struct error *err);

/* The token, or NULL. It sets `iat` and, `seconds` after that, `exp`. `key_id` may be NULL. */
MUST_USE struct secret *jwt_sign(json_t *claims, int seconds, const struct secret *pem,
                                 const char *key_id, struct error *err);
