/*
 * Checks a compressed response without changing it (P8). One filter decodes the body and keeps the
 * bytes that came. The filters above it read the decoded text, and must not change its length. A
 * second filter, on top of those, drops that text and gives the bytes that it came from instead.
 *
 * A secret cannot be starred inside compressed bytes, so one that is found ends the response (P1).
 */
#pragma once

#include "proxy/filter/filter.h"

struct compressed;

/*
 * `scrubbing` is NULL if no secrets are looked for. With `is_inspected`, every body is decoded, and
 * otherwise only one that may hold a secret. The result lives as long as its filters.
 */
struct compressed *compressed_new(const struct head *request, struct scrubbing *scrubbing,
                                  bool is_inspected);
struct filter *compressed_decode(struct compressed *self, struct filter *below);
struct filter *compressed_restore(struct compressed *self, struct filter *below);

/*
 * A part of a compressed body can be decoded only from its start. This is true once, after the
 * error that such a part has caused, and the filters then expect a range that begins at byte 0.
 */
bool compressed_wants_start(struct compressed *self);
