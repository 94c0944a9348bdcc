/*
 * Finds the changes that the user has taken through git: the agent committed that version, and the
 * host's HEAD contains the commit. The user's later edits to such a file are not a conflict.
 */
#pragma once

#include "sandbox/workspace/copy/baseline.h"

/*
 * Calls baseline_take_copy for each such change. If `records` is NULL, it skips the files that are
 * the same on both sides, which a comparison does not show anyway.
 */
void merged_update_bases(struct baseline *baseline, const struct copy *copy,
                         struct change_list *list, struct buf *records);

/* Fills an empty `text` with the base of a conflict, if a recent commit of the host's has it. */
bool merged_read_base(const struct change *change, struct buf *text);
