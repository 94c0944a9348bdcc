/*
 * All that a policy was loaded from, so that a broker which replaces a dead one loads the same
 * policy, whatever has become of the files. It holds no secret.
 *
 * The copy is a file in memory that `serve` keeps open and hands to each broker. It has no path, so
 * no agent can write it; a full disk does not touch it; and it ends with `serve`.
 */
#pragma once

#include <jansson.h>

#include "common/file.h"

struct snapshot {
    json_t *files, *registries, *chosen_sources; /* as in struct load_terms */
    struct file_stamp stamp;                     /* of the policy file, from before it was read */
    struct buf trust, roots;                     /* PEM */
};

/* Replaces the copy. If it fails or is cut short, there is no copy: never an older one. */
MUST_USE bool snapshot_save(const struct snapshot *snapshot, int fd, struct error *err);
/* Whether anything has been written there. */
bool snapshot_exists(int fd);
/* Fills a zeroed snapshot. Failure leaves it zeroed. */
MUST_USE bool snapshot_restore(struct snapshot *snapshot, int fd, struct error *err);

void snapshot_free(struct snapshot *snapshot);
