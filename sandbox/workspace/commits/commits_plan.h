/* Turns the decisions of commits_merge.c into steps for git_steps.c. */
#pragma once

#include "sandbox/workspace/commits/merge_state.h"

MUST_USE bool merge_plan(struct repository_merge *merge, struct error *err);
MUST_USE bool merge_plan_config(struct commits *commits, struct merge_worktree *worktree,
                                enum git_file file, struct error *err);
/* Call it last, since it changes the worktrees' `base`. */
void merge_advance_record(struct repository_merge *merge, const struct merge_worktree *worktree);
