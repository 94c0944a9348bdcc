/*
 * The inputs that a policy was loaded from. Another process loads the same policy from them,
 * whatever has become of the files. They hold no secret.
 *
 * - Under `serve`, each broker saves one, for a broker that replaces it.
 * - A run's launcher saves one, so that the broker holds the very policy that the sandbox was
 *   built for (P1). So does `postern check`, for the process that reads the secrets.
 *
 * A snapshot is a file in memory. It has no path, so no agent can write it, and a full disk does
 * not touch it.
 */
#pragma once

#include <jansson.h>

#include "common/file.h"
#include "policy/policy.h"

struct snapshot {
    json_t *files, *registries, *chosen_sources; /* as in struct load_options */
    struct file_stamp stamp;                     /* of the policy file, from before it was read */
    struct buf trust, roots;                     /* PEM; only `serve` saves them */
};

/*
 * A new file in memory with a snapshot, or -1. `registries` may be NULL, as a run's flags have
 * them.
 */
MUST_USE int snapshot_create(json_t *files, json_t *registries, struct file_stamp stamp,
                             struct error *err);
/*
 * Loads the policy from such a file, or returns NULL. `path` and `run` are as in struct
 * load_options. `stamp` may be NULL.
 */
MUST_USE struct policy *snapshot_load_policy(int fd, const char *path, json_t *run,
                                             struct file_stamp *stamp, struct error *err);

/* Replaces the snapshot. If that fails or is cut short, there is none: never an older one. */
MUST_USE bool snapshot_save(const struct snapshot *snapshot, int fd, struct error *err);
/* Whether anything has been written there. */
bool snapshot_exists(int fd);
/* Fills a zeroed snapshot. Failure leaves it zeroed. */
MUST_USE bool snapshot_restore(struct snapshot *snapshot, int fd, struct error *err);

void snapshot_free(struct snapshot *snapshot);
