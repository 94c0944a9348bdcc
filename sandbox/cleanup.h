/*
 * Removes a sandbox's cgroups once it is dead. If the launcher is killed first, a small process
 * does that in its place, removes the mount points too, and reviews the guarded files.
 */
#pragma once

#include <sys/types.h>

#include "sandbox/plan/plan.h"

struct cleanup {
    const struct plan *plan;
    const struct strlist *cgroups;
    pid_t pid;
};

/* Waits a while for the process of a pidfd, which may be -1, and says whether it has gone. */
bool cleanup_await(int pidfd);

/* From now on, if this process dies, the cleanup is done as soon as `init` has gone too. */
MUST_USE bool cleanup_watch(struct cleanup *cleanup, int init, struct error *err);
/* The review that the cleanup process runs, as STAGE_REVIEW. */
bool cleanup_review(const char *state);
/* Cleans up now. The sandbox must be dead. */
void cleanup_finish(struct cleanup *cleanup);
