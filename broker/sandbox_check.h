/*
 * A run's sandbox is built once, for the policy that the run starts with. This decides whether it
 * also fits a later one, from the launcher's description of it:
 *
 *     {"paths": [{"path", "access"}],  real paths of the host in base64, with "none", "read" or
 *                                      "write" for all below; the innermost counts
 *      "has_mounts": BOOL,             whether those are mounts, or else permissions
 *      "variables": [NAME],            those of our environment that the agent has too
 *      "flags": [{"key", "value"}]}    the flags for `sandbox:`, with the value in base64
 */
#pragma once

#include "policy/policy.h"

struct sandbox_check;

/* Call it as soon as the sandbox is built: it notes which file is at each path. NULL on failure. */
MUST_USE struct sandbox_check *sandbox_check_new(struct span description, struct error *err);
/* Takes NULL. */
void sandbox_check_free(struct sandbox_check *check);

/*
 * Fails, with the cause, if the sandbox cannot follow the change from `last` to `next`, which comes
 * from the file `config` or NULL. It adds the flags to the `sandbox:` of both.
 */
MUST_USE bool sandbox_check_reload(const struct sandbox_check *check, const char *config,
                                   struct policy *last, struct policy *next, struct error *err);
