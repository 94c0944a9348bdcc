/* AES-256-GCM with a random nonce. Sealed text is base64 of the nonce, ciphertext and tag. */
#pragma once

#include "common/buf.h"
#include "common/secret.h"

#define SEAL_KEY_SIZE 32

/* Adds the sealed text. `associated` is authenticated and not stored. */
void seal_encrypt(struct buf *out, const struct secret *key, struct span associated,
                  struct span plain);
/* Adds the plaintext, but only if the key, `associated` and the text are all as they were. */
MUST_USE bool seal_decrypt(struct buf *out, const struct secret *key, struct span associated,
                           struct span sealed);
