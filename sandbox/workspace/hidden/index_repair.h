/*
 * An agent can put a hidden file in git's index, as with `git add -N -f .env`. The user's next
 * `git commit -a` would then commit the real file (P1), so the end of a live run takes it out.
 * It also undoes a merge conflict on a hidden file, which the agent can forge, and sets again a
 * skip-worktree or assume-unchanged bit of the user's. What fails waits in STATE/index-repairs.
 */
#pragma once

#include "sandbox/workspace/guard/guard_record.h"
#include "sandbox/workspace/hidden/hidden_set.h"

/* Stores `files`, which end with NULL, and which of them are untracked. It outlasts a kill. */
MUST_USE bool index_repair_record(const struct guard_record *guards,
                                  const struct hidden_file *const *files, struct error *err);
/* `named` are the files with hidden names at the end, since a directory may have been renamed. */
void index_repair_review(const struct guard_record *guards, const struct strlist *named);
/* Repeats the repairs that failed. It fails while one is left for a file that the plan, if any,
 * shows. */
MUST_USE bool index_repair_retry(const char *state, const struct plan *plan, struct error *err);
