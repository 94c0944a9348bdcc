/*
 * Keeps git from committing a file that Postern has kept at another version than the index's (P8):
 * a stand-in, or the user's old file while the agent's change to it is not applied. With the
 * skip-worktree bit on its index entry, git takes the file for unchanged, and refuses whole to
 * check out or merge another version over it.
 *
 * STATE/skip-worktree lists each bit before it is set, with the run or copy that needs it. A bit is
 * cleared once nothing needs it, and one that the user set is never touched. What cannot be done is
 * logged, and tried again by the next call.
 */
#pragma once

#include "sandbox/workspace/copy/copy.h"
#include "sandbox/workspace/guard/guard_record.h"

/*
 * Has git skip exactly these real paths for as long as the run's record exists. `skipped` gets
 * those for which that is Postern's doing. It logs no failure, which is likely git's lock.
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
 * The same at the start of a run, which also logs what git still skips in the run's roots for a
 * copy. `deleted` gets the untracked files there whose deletion is not applied. It saves the
 * indexes of the run's repositories.
 */
void skip_worktree_begin_run(const struct guard_record *guards, struct strlist *deleted);
