/* SHA-256. The broker knows tokens and passwords only by this, in memory and on disk. */
#pragma once

#include "common/span.h"

struct digest {
    uint8_t bytes[32];
};

struct digest digest_of(struct span text);

ALLOCATES char *digest_to_hex(const struct digest *digest);
MUST_USE bool digest_from_hex(struct digest *digest, const char *text);
