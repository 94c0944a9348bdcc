/*
 * P8: work never vanishes. The directories above the workspace belong to the sandbox and end with
 * it, so a write to `../fix` must either fail at once or be kept. It fails where the workspace's
 * parent can be read-only. The home directory and /tmp cannot, so new files there are kept.
 */
#pragma once

#include <sys/types.h>

#include "sandbox/plan/plan.h"

/* Makes the workspace's parent read-only if it can be. No mount may be added below it later. */
void sibling_files_forbid(struct plan *plan);

/* The process that keeps such work. A zeroed struct has none. */
struct sibling_files {
    pid_t pid;
    int pipe;
};

/*
 * Starts it. It copies the work to `plan->kept` once the pidfd `init` ends, even after a kill. It
 * also saves the home directory's kept files (home_files.h), which end with the sandbox too.
 */
MUST_USE bool sibling_files_watch(struct sibling_files *siblings, const struct plan *plan,
                                  const struct job *job, int init, struct error *err);
/* Lets the process report the kept files, and waits for it if the sandbox is dead. */
void sibling_files_finish(struct sibling_files *siblings, bool is_dead);
