/*
 * An agent can put a hidden file in git's index, as with `git add -N -f .env`. The user's next `git
 * commit -a` would then commit the real file (P1), so the end of a live run removes the entry. It
 * also undoes a merge conflict on a hidden file, which the agent can forge, and restores the user's
 * skip-worktree or assume-unchanged bit. A repair that fails waits in STATE/index-repairs.
 */
#pragma once

#include "sandbox/workspace/guard/guard_record.h"
#include "sandbox/workspace/hidden/hidden_set.h"

/* Stores the hidden files and includes, and which of them are untracked, to outlast a kill. */
MUST_USE bool index_repair_record(const struct guard_record *guards, const struct hidden *hidden,
                                  struct error *err);
/* `named` has the files with hidden names at the end, because a directory may have been renamed. */
void index_repair_review(const struct guard_record *guards, const struct strlist *named);
/* Retries the failed repairs. It fails if one is left for a file that `plan`, if any, shows. */
MUST_USE bool index_repair_retry(const char *state, const struct plan *plan, struct error *err);
