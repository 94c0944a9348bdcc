/* The three-way merge of one worktree's index, entry by entry. */
#pragma once

#include "sandbox/workspace/commits/merge_state.h"

/* Fills the worktree's `staged`, `unstaged`, `conflicts`, `held` and `hidden`. */
MUST_USE bool merge_index(struct merge *merge, struct worktree *worktree, struct error *err);
/* P7: `committed` was read from unverified objects, so this checks it after quarantine_verify. */
MUST_USE bool merge_check_committed(const struct merge *merge, const struct worktree *worktree,
                                    struct error *err);
