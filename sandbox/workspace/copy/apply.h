/*
 * Applies a copy's changes to the host, and undoes them. Either can be killed at any point (P8):
 * each step is one system call, and the journal holds every file that will be replaced before the
 * first step. All of these functions need the copy open with COPY_WRITE.
 */
#pragma once

#include "sandbox/workspace/copy/changes.h"

/* Returns a lock, or -1. One apply or undo runs at a time, as copies may change the same files. */
MUST_USE int apply_lock(const struct copy *copy, struct error *err);

/* Rolls back an interrupted apply, or finishes an interrupted undo. The user's later edits stay. */
MUST_USE bool apply_recover(const struct copy *copy, struct error *err);

/* Makes all changes with `is_taken`, or none. The caller has ruled out conflicts. */
MUST_USE bool apply_changes(struct changes *changes, struct error *err);

/*
 * Undoes the last apply. If the user has since changed a path that the undo would restore, it
 * changes nothing, adds those paths to `conflicts` and fails. With `is_forced`, the user's versions
 * of those paths go to STATE/kept instead, and the log says where.
 */
MUST_USE bool apply_undo(const struct copy *copy, bool is_forced, struct strlist *conflicts,
                         struct error *err);

/*
 * Drops the selected changes from the copy, which then reads those paths from the host. Its
 * snapshots and forks keep them. `*count` is increased for each change that `diff` lists.
 */
MUST_USE bool apply_drop(struct changes *changes, size_t *count, struct error *err);
