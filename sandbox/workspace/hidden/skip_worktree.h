/*
 * P8: keeps git from committing a file that Postern has kept at another version than the index's: a
 * stand-in, or the user's old file while the agent's change to it is not applied. With the
 * skip-worktree bit on its entry, git treats the file as unchanged, and refuses a whole checkout or
 * merge that would replace it.
 *
 * STATE/skip-worktree lists each bit before it is set, with the run or copy that needs it. A bit is
 * cleared once nothing needs it, and a bit that the user set is never touched. A failure is logged,
 * and the next call tries again.
 */
#pragma once

#include "sandbox/workspace/copy/copy.h"
#include "sandbox/workspace/guard/guard_record.h"

/*
 * Has git skip exactly these real paths for as long as the run's record exists. `skipped` gets the
 * paths whose bit Postern set. It does not log a failure, whose usual cause is git's lock.
 */
MUST_USE bool skip_worktree_for_run(const struct guard_record *guards, const struct strlist *paths,
                                    struct strlist *skipped, struct error *err);

/*
 * Has git skip exactly those of the copy's unapplied paths whose index entries the copy's work has
 * changed, and logs a line that names them. Call it after each apply and undo with a NULL `run`,
 * and when a live run has held its changes, before that run's record is removed.
 */
void skip_worktree_for_copy(const struct copy *copy, const struct guard_record *run);

/* Clears the copy's bits, for a run that sees the copy's versions of those files. */
void skip_worktree_release(const struct copy *copy);

/* Clears the bits of runs and copies that are gone, and of files that have changed since. */
void skip_worktree_update(const char *state);

/*
 * The same at the start of a run. It also saves the indexes of the run's repositories, and logs the
 * files in the run's roots that git still skips for a copy. `deleted` gets the untracked files
 * there whose deletion is not applied.
 */
void skip_worktree_begin_run(const struct guard_record *guards, struct strlist *deleted);
