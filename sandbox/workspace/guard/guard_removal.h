/*
 * P8: the agent may remove a guarded file where removing it gives the agent nothing new, so that
 * `git stash -u` and `rm -rf` do the same inside the sandbox as outside.
 */
#pragma once

#include "sandbox/plan/plan.h"
#include "sandbox/workspace/guard/guard_record.h"

/*
 * The agent wants to remove the mount point `name` of `directory`, a descriptor from the sandbox.
 * If that is a private copy which may go, this removes the host's file and with it the mount, and
 * gives true. The path is shared from then on, so the end of the run puts the file back, or keeps
 * it if the directory around it has gone too. `guards` may be NULL.
 */
bool guard_removal_try(struct guard_record *guards, struct plan *plan, int directory,
                       const char *name);
