/*
 * A secret: a credential's value, a key, a password or a token. It is opaque, immutable and
 * reference-counted, and is wiped with its last reference. Only secret_reveal gives its bytes.
 * docs/secret-path.md lists its callers, and the copies that exist outside this type.
 *
 * References are for one thread only.
 */
#pragma once

#include "common/secure_memory.h"

struct secret;

/* A copy of `bytes` in secure memory, or NULL. Use it for every secret that is kept. */
MUST_USE struct secret *secret_new(struct span bytes, struct error *err);
/* A copy on the heap: for a secret in transit, and for the proxy, which may not lock memory. */
ALLOCATES struct secret *secret_new_unlocked(struct span bytes);
/* A new reference to the same bytes in secure memory, or NULL. */
MUST_USE struct secret *secret_lock(struct secret *secret, struct error *err);

/* In all of the following, NULL stands for no secret, which has no bytes. */
struct secret *secret_ref(struct secret *secret);
void secret_unref(struct secret *secret);
void secret_unref_at(struct secret **secret);
#define AUTO_SECRET AUTO(secret_unref_at)

/* New secrets on the heap, so that a caller can build a header without reading the bytes. */
ALLOCATES struct secret *secret_concat(const char *before, const struct secret *secret,
                                       const char *after);
ALLOCATES struct secret *secret_base64(const struct secret *secret);

size_t secret_length(const struct secret *secret);
/* The time that it takes depends only on the lengths. */
bool secret_equal(const struct secret *a, const struct secret *b);

/* The bytes, with a NUL after them. Use them at once: never store the span, log it or show it. */
struct span secret_reveal(const struct secret *secret);
