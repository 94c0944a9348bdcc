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

#include "sandbox/git/git_index.h"
#include "sandbox/git/git_run.h"
#include "sandbox/workspace/copy/copy.h"
#include "sandbox/workspace/guard/guard_record.h"

/*
 * Has git skip exactly these real paths for as long as the run's record exists. `skipped` gets
 * those for which that is Postern's doing. It logs no failure, which is likely git's lock.
 */
MUST_USE bool skip_worktree_for_run(const struct guard_record *guards, const struct strlist *paths,
                                    struct strlist *skipped, struct error *err);

/*
 * Has git skip the real path in the private copy of `repository` that a sandbox has under `root`,
 * before any agent runs there. It needs no record, since `apply` takes no such bit to the host.
 */
MUST_USE bool skip_worktree_in_copy(const struct repository *repository, const char *root,
                                    const char *path, struct error *err);

/* Keeps the index of each git directory in a copy's `directory`, to tell what its work changes. */
void skip_worktree_save_indexes(const char *directory, const struct strlist *git_dirs);

/*
 * Has git skip exactly those of the copy's unapplied paths whose index entries the copy's work has
 * changed, and logs a line that names them. Call it after each apply and undo with a NULL `run`,
 * and when a live run has held its changes, before that run's record is removed.
 */
void skip_worktree_for_copy(const struct copy *copy, const struct guard_record *run);

/* Clears the copy's bits, for a run that sees the copy's versions of those files. */
void skip_worktree_release(const struct copy *copy);
/* When the first run whose changes are held in the copy began, in nanoseconds. */
uint64_t skip_worktree_began(const struct copy *copy);

/* Where the index of `git_dir` is kept in the `directory` of a run or copy, for mem_free. */
char *skip_worktree_saved_index(const char *directory, const char *git_dir);
/* Gives each path of `changes` those entries and bits, whatever it has. */
MUST_USE bool skip_worktree_set_entries(const struct repository *repository,
                                        const struct git_index *changes, struct error *err);

/* Clears the bits of runs and copies that are gone, and of files that have changed since. */
void skip_worktree_update(const char *state);

/*
 * The same at the start of a run, which also logs what git still skips in the run's roots for a
 * copy. `deleted` gets the untracked files there whose deletion is not applied. It saves the
 * indexes of the run's repositories.
 */
void skip_worktree_begin_run(const struct guard_record *guards, struct strlist *deleted);

/* Whether git may be ignoring the skip-worktree bits of files that are present. */
bool skip_worktree_is_sparse(const struct repository *repository);
