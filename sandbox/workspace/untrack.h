/*
 * An agent can put a hidden file in git's index, as with `git add -N -f .env`. The user's next
 * `git commit -a` would then commit the real file (P1), so the end of a live run takes it out.
 */
#pragma once

#include "sandbox/workspace/guard_record.h"
#include "sandbox/workspace/hidden.h"

/* Stores which of `files`, which end with NULL, git must not track. It outlasts a kill. */
MUST_USE bool untrack_record(const struct guard_record *guards,
                             const struct hidden_file *const *files, struct error *err);
/* `named` are the files with hidden names at the end, since a directory may have been renamed. */
void untrack_review(const struct guard_record *guards, const struct words *named);
