/* Merges the harmless changes to git's config files after a live run, and holds the others. */
#pragma once

#include "sandbox/workspace/review/review_hold.h"

/* Whether the allowlist accepts every setting of a new git config. */
bool review_is_harmless_config(const char *path);
/* Leaves only the harmless changes in a git config that the agent could write on the host. */
void review_shared_config(struct review *review, const char *path, const struct saved_tree *user);
/* Whether the merge of its private config will make `top` the working tree of `git_dir`. */
bool review_will_move_worktree(const struct review *review, const char *git_dir, const char *top);
/* Merges the harmless changes in the copy at `private` into the host's file, and holds the rest. */
MUST_USE bool review_merge_config(struct review *review, const struct guard *guard,
                                  const char *private, struct error *err);
