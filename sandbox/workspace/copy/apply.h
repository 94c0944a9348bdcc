/*
 * Makes a copy's changes on the host, and takes them back. Either can be killed at any point: each
 * step is one system call, and the journal holds every file that is replaced before the first step
 * (P8). All of these need the copy open with COPY_WRITE.
 */
#pragma once

#include "sandbox/workspace/copy/changes.h"

/* Lets one apply or undo run at a time, since two copies may change the same files; or -1. */
MUST_USE int apply_lock(const struct copy *copy, struct error *err);

/*
 * Takes back an apply that was interrupted, or finishes an undo that was. Files that the user has
 * changed since stay as they are.
 */
MUST_USE bool apply_recover(const struct copy *copy, struct error *err);

/* Makes the changes that are taken, whose conflicts the caller has ruled out; all or none. */
MUST_USE bool apply_changes(struct changes *changes, struct error *err);

/*
 * Takes back the last apply. If the user has since changed what it would restore, it changes
 * nothing, adds those paths to `conflicts` and fails.
 */
MUST_USE bool apply_undo(const struct copy *copy, struct strlist *conflicts, struct error *err);
/* The same, but the user's versions of those paths go to STATE/kept, and the log says where. */
MUST_USE bool apply_undo_by_force(const struct copy *copy, struct error *err);

/*
 * Drops the selected changes from the copy, which then reads those paths from the host. Its
 * snapshots and forks keep them. `*count` goes up with each that `diff` lists.
 */
MUST_USE bool apply_drop(struct changes *changes, size_t *count, struct error *err);
