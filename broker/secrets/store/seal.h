/* AES-256-GCM with a random nonce. Sealed text is base64 of the nonce, ciphertext and tag. */
#pragma once

#include "common/buf.h"
#include "common/secret.h"

#define SEAL_KEY_SIZE 32

/* Adds the sealed text. `associated` is authenticated and not stored. */
void seal_encrypt(struct buf *out, const struct secret *key, struct span associated,
                  const struct secret *plaintext);
/* The plaintext, or NULL unless the key, `associated` and the text are all as they were. */
MUST_USE struct secret *seal_decrypt(const struct secret *key, struct span associated,
                                     struct span sealed);
