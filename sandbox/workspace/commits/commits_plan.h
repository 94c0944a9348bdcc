/* Turns the decisions of commits.c into steps for git_steps.c. */
#pragma once

#include "sandbox/workspace/commits/merge_state.h"

MUST_USE bool merge_plan(struct merge *merge, struct error *err);
MUST_USE bool merge_plan_config(struct commits *commits, struct worktree *worktree,
                                enum git_file file, struct error *err);
/* Call it last, since it changes the worktrees' `base`. */
void merge_advance_record(struct merge *merge, const struct worktree *worktree);
