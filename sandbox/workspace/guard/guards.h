/*
 * P7: guards the files that the host will run later, in the directories that a live run can write.
 * Each gets a private copy if it can be mounted on. guard_review.h checks the others at the end.
 *
 *   guard_record    the stored list of guards
 *   guard_copy      creates the private copies, and brings the user's changes into them;
 *                   it lets the agent remove one where that is safe
 *   guard_config    masks and edits git's config files
 *   guards          chooses each path's guard, at the start and after the host changes the path
 */
#pragma once

#include "sandbox/view/fs_scan.h"
#include "sandbox/workspace/guard/guard_config.h" /* IWYU pragma: export */

/* The kernel allows a namespace 100,000 mounts. */
#define GUARDS_MAX 30000

/*
 * Creates and stores the guards for `roots`, and adds their mounts to the plan, which must already
 * have its hidden and read-only paths. `scan` covers those roots, and `write` has the paths of
 * --write. Take guard_record_lock_all before the scan.
 */
MUST_USE struct guard_record *guards_start(const char *state, struct plan *plan,
                                           const struct strlist *roots, const struct strlist *write,
                                           const struct fs_scan *scan, struct error *err);
/* P1: names paths that are hidden whatever their names, so that no later copy includes them. */
void guards_add_hidden(struct guard_record *guards, const struct strlist *paths);

/*
 * For a frozen sandbox, whose first process is `init`. The host has created, replaced, changed or
 * removed the guarded `path`, or a file in a guarded directory. The file counts as the user's from
 * now on, and gets a private copy if possible. If it is hidden too, mask it first.
 *
 * If `is_suspect`, the agent may have written the file, or still can, and it never counts as the
 * user's. A git config loses its new programs at once, and at the end every change that the
 * allowlist refuses. Any other file is restored at the end.
 */
MUST_USE bool guards_cover_again(struct guard_record *guards, struct plan *plan, int init,
                                 const char *path, bool is_suspect, struct error *err);
