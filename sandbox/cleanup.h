/*
 * Removes a sandbox's cgroups once it is dead. If the launcher is killed first, a small process
 * does that in its place, removes the stubs too, and reviews the guarded files.
 */
#pragma once

#include <sys/types.h>

#include "sandbox/plan/plan.h"

struct sweeper {
    const struct plan *plan;
    const struct strlist *cgroups;
    pid_t pid;
};

/* Waits a while for the process of a pidfd, which may be -1, and says whether it has gone. */
bool sweep_await(int pidfd);

/* From now on, if this process dies, the sweeping is done as soon as `init` has gone too. */
MUST_USE bool sweep_watch(struct sweeper *sweeper, int init, struct error *err);
/* What that process goes on with, as STAGE_REVIEW. */
bool sweep_review(const char *state);
/* Sweeps now. The sandbox must be dead. */
void sweep_finish(struct sweeper *sweeper);
