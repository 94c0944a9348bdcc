/*
 * Reviews git's config files at the end of a live run: merges harmless settings, and holds the
 * rest.
 */
#pragma once

#include "sandbox/workspace/review/review_hold.h"

/* Whether all of a new git config would be merged. */
bool review_is_harmless_config(const char *path);
/* A git config that the agent could write on the host keeps only its harmless changes. */
void review_shared_config(struct review *review, const char *path, const struct saved_tree *user);
/* Whether the merge of its private config will make `top` the working tree of `git_dir`. */
bool review_will_move_worktree(const struct review *review, const char *git_dir, const char *top);
/* Merges the harmless changes in the copy at `private` into the host's file, and holds the rest. */
MUST_USE bool review_merge_config(struct review *review, const struct guard *guard,
                                  const char *private, struct error *err);
