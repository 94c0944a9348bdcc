/*
 * P8: sets the modification times after `apply` and `undo`, so that a build tool takes no stale
 * output for fresh. A source must be newer than everything that the user has built meanwhile, so it
 * gets the present time. An output must be older than every source that the user has edited since,
 * so it keeps its own time. An output is a file that git ignores, or an untracked ELF file.
 *
 * Failure to set a time is ignored: the file may be gone again, or be another user's.
 */
#pragma once

#include "sandbox/workspace/copy/apply_journal.h"
#include "sandbox/workspace/copy/layers.h"

/* Call it after the steps, and before git's index records times. It treats all as sources. */
void mtimes_begin_apply(const struct journal *journal);
/* Call it once the host has the copy's ignore lists and index, which identify the outputs. */
void mtimes_end_apply(const struct journal *journal, const struct copy *copy,
                      const struct change_list *list);
/* Call it once the journal's backups are restored. */
void mtimes_end_undo(const struct journal *journal, const struct copy *copy);
