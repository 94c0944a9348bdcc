/* The lines in which `diff` and `apply` say what happens in git. The agent's text is escaped. */
#pragma once

#include "sandbox/workspace/commits/merge_state.h"

MUST_USE bool merge_describe(struct merge *merge, struct error *err);
void merge_describe_config(struct commits *commits, const struct worktree *worktree,
                           enum git_file file);
/* Names each file that is committed or staged with contents that the patch does not show. */
void commits_describe_unshown(const struct commits *commits, struct buf *out);
