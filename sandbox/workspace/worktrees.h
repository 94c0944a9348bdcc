/*
 * Git takes a worktree whose `.git` file is missing for a deleted one, and `git worktree prune`
 * removes its index and HEAD (P8). view/git_paths.c shows that file of each worktree at the start.
 * This module shows it for a worktree that the host adds or moves during a run.
 */
#pragma once

#include "sandbox/plan/plan.h"

/*
 * If `git_dir` is a linked worktree's, and the sandbox whose first process is the pidfd `init` does
 * not show that worktree, makes its `.git` exist there. It logs a failure.
 */
void worktrees_show_late(const struct plan *plan, int init, const char *git_dir);
