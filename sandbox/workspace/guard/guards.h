/*
 * Guards the files that the host later runs, in the directories that a live run can write (P7).
 * Each becomes a private copy if it can be mounted on. guard_review.h deals with the rest at the
 * end.
 */
#pragma once

#include "sandbox/view/fs_scan.h"
#include "sandbox/workspace/guard/guard_config.h" /* IWYU pragma: export */

/* The kernel allows a namespace 100,000 mounts. */
#define GUARDS_MAX 30000

/*
 * Makes and stores the guards for `roots`, and adds their mounts to the plan, which must have its
 * hidden and read-only paths by now. `survey` covers those roots, and `write` has the paths of
 * --write. Hold guard_record_lock_all from before the survey.
 */
MUST_USE struct guard_record *guards_start(const char *state, struct plan *plan,
                                           const struct strlist *roots, const struct strlist *write,
                                           const struct fs_scan *scan, struct error *err);
/* Names paths that are hidden whatever their names, so that no later copy takes them in (P1). */
void guards_add_hidden(struct guard_record *guards, const struct strlist *paths);

/* Whether a private copy was mounted on `path`, so that only the host can have replaced it. */
bool guards_is_private(const struct guard_record *guards, const char *path);
/*
 * For a frozen sandbox, whose first process is `init`: the host has made, replaced, changed or
 * removed the guarded `path`, or a file in a guarded directory. It counts as the user's from now
 * on, and gets a private copy if it can. If it is hidden too, mask it first.
 *
 * If `is_suspect`, the agent may have written to it, or still can, and it never counts as the
 * user's. A git config loses its new programs at once, and at the end all that the allowlist
 * refuses. Any other file is put back at the end.
 */
MUST_USE bool guards_cover_again(struct guard_record *guards, struct plan *plan, int init,
                                 const char *path, bool is_suspect, struct error *err);
