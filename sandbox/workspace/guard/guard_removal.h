/*
 * P8: the agent may remove a guarded file where removing it gives the agent nothing new, so that
 * `git stash -u` and `rm -rf` do the same inside the sandbox as outside.
 */
#pragma once

#include "sandbox/plan/plan.h"
#include "sandbox/workspace/guard/guard_record.h"

/*
 * The agent wants to remove the mount point `name` in `directory`, a descriptor from the sandbox.
 * If that is a private copy that may be removed, this removes the host's file, and with it the
 * mount, and returns true. The path is GUARD_SHARED from then on, so the review restores the file,
 * or saves it if its directory has gone too. `guards` may be NULL.
 */
bool guard_removal_try(struct guard_record *guards, struct plan *plan, int directory,
                       const char *name);
