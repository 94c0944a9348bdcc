/* AES-256-GCM with a random nonce. Sealed text is base64 of the nonce, the ciphertext and the tag.
 */
#pragma once

#include "common/buf.h"

#define SEAL_KEY_SIZE 32

struct seal_key {
    uint8_t bytes[SEAL_KEY_SIZE];
};

/* `bound` is authenticated and not stored. */
void seal_add(struct buf *out, const struct seal_key *key, struct span bound, struct span plain);
/* Adds nothing unless the key, `bound` and the text are all as they were. */
MUST_USE bool seal_open(struct buf *out, const struct seal_key *key, struct span bound,
                        struct span sealed);
