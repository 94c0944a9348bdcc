/*
 * The three-way merge of one repository: its refs and stash, and the HEAD and index of each
 * worktree. It only decides, and changes nothing on the host.
 */
#pragma once

#include "sandbox/workspace/commits/git_dirs.h"

/* Adds the steps and the description for the repository with this common directory. */
MUST_USE bool commits_merge(struct commits *commits, struct git_dir *common, struct error *err);
