/*
 * Checks a compressed response without changing it (P8). The decoding filter inflates the body and
 * keeps the compressed bytes. The filters above it read the plain text, and must not change its
 * length. The restoring filter, on top of those, drops that text and returns the compressed bytes
 * that it came from.
 *
 * A secret cannot be starred inside compressed bytes, so one that is found ends the response (P1).
 */
#pragma once

#include "proxy/scrub/scrubber.h"

struct compressed;

/*
 * `scrubbing` is NULL if no secrets are looked for. With `is_inspected` every body is decoded, and
 * otherwise only one that may hold a secret. Make both filters; freeing them frees the result.
 */
struct compressed *compressed_new(const struct head *request, struct scrubbing *scrubbing,
                                  bool is_inspected);
struct filter *compressed_decode(struct compressed *self, struct filter *below);
struct filter *compressed_restore(struct compressed *self, struct filter *below);

/*
 * A compressed body can be decoded only from its start, so a range of one causes an error. After
 * that error this returns true, once, and the filters then expect a range that begins at byte 0.
 */
bool compressed_wants_start(struct compressed *self);
