/*
 * The modification times that `apply` and `undo` leave, chosen so that a build tool takes no stale
 * output for fresh (P8). A source must be newer than all that the user has built meanwhile, so it
 * gets the present time. An output must be older than all that the user has edited since it was
 * built, so it keeps its own. An output is a file that git ignores, or an untracked ELF file.
 *
 * A time that cannot be set is no reason to fail: the file may be gone again, or another user's.
 */
#pragma once

#include "sandbox/workspace/copy/apply_journal.h"
#include "sandbox/workspace/copy/layers.h"

/* After the steps, and before git's index takes the times: treats every file as a source. */
void mtimes_begin_apply(const struct journal *journal);
/* Once the host has the copy's ignore lists and index, which tell the outputs. */
void mtimes_end_apply(const struct journal *journal, const struct copy *copy,
                      const struct change_list *list);
/* Once the journal's backups are restored. */
void mtimes_end_undo(const struct journal *journal, const struct copy *copy);
