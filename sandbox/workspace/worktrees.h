/*
 * Git takes a worktree whose `.git` file is missing for a deleted one, and `git worktree prune`
 * removes its index and HEAD. view/git.c shows that file of each worktree at the start. This is for
 * those that the host adds or moves during a run (P8).
 */
#pragma once

#include "sandbox/plan/plan.h"

/*
 * If `git_dir` is a linked worktree's, and the sandbox whose first process is the pidfd `init` does
 * not show that worktree, makes its `.git` exist there. It logs a failure.
 */
void worktrees_show_late(const struct plan *plan, int init, const char *git_dir);
