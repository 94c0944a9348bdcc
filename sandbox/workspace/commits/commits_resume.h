/*
 * Brings the user's git work into a resumed copy. HEAD, its branch and the index either all follow
 * the host or all stay: with a new HEAD and an old index or file, the agent's next commit would
 * revert the user's commit (P8). As with `git pull --ff-only`, they stay if the agent has commits
 * that the host lacks, or has changed a path that the user's commits change.
 */
#pragma once

#include "sandbox/workspace/commits/git_dirs.h"

/* `states` has what the host has. What the copy cannot follow is put back as commits->record has
 * it. */
MUST_USE bool commits_resume(struct commits *commits, struct table *states, struct error *err);
