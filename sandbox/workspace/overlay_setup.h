/*
 * Plans the overlays of a run in a private copy: their roots, their masks and their mounts.
 *
 * sandbox/workspace/ protects the user's files from the agent (P1, P7) without losing any work
 * (P8). A run either writes to the workspace itself (a live run) or to a private copy. Each
 * directory here may include only those above it in this list, and has an overview in the header
 * that is named:
 *
 *   commits/   brings a copy's git work back to the host                (commits.h)
 *   copy/      private copies and held changes: diff, apply and undo    (changes.h)
 *   guard/     guards the files that the host will run, in a live run   (guards.h)
 *   watch/     notices the host's changes during a run                  (watcher.h)
 *   hidden/    hides credential files                                   (hidden.h)
 *   review/    the end of a live run                                    (guard_review.h)
 *
 * The modules at this level combine those for the launcher.
 */
#pragma once

#include "sandbox/git/repository.h"
#include "sandbox/view/view_spec.h"
#include "sandbox/workspace/copy/overlay.h" /* IWYU pragma: export */
#include "sandbox/workspace/hidden/hidden_set.h"

/* The parts of a run's view that an overlay is planned from. All are borrowed. */
struct overlay_inputs {
    const struct view_spec *spec;
    const struct hidden *hidden;
    const struct repository *repository; /* the workspace's, or zeroed */
    const struct strlist *git_dirs;      /* every git directory that the scan found */
    const struct strlist *shared;        /* the directories of other users and groups */
};

/*
 * Opens the copy `name`, or a new one if it is NULL, for a plan that was built with VIEW_COPY. The
 * workspace and its repository become MOUNT_COPY, and each mount that hides a file in them becomes
 * MOUNT_MASK. Give `*copy`, unless it is NULL, to overlay_end, even after a failure.
 */
MUST_USE bool overlay_begin(struct copy **copy, const char *name, struct plan *plan,
                            const struct overlay_inputs *inputs, struct error *err);
/*
 * The same in two steps, for outer_tree.h. overlay_try creates or resumes a COPY_HELD of `root`,
 * and fails if no overlay can be mounted there. overlay_fill adds the masks.
 */
MUST_USE bool overlay_try(struct copy **copy, const char *name, struct plan *plan, const char *root,
                          const char *state, struct error *err);
MUST_USE bool overlay_fill(struct copy *copy, struct plan *plan,
                           const struct overlay_inputs *inputs, struct error *err);
/*
 * P1: an agent may have copied a shown secret to anywhere in the copy's layers. So this fails
 * unless the run shows every file that earlier runs showed. The error is a clause that names the
 * flags.
 */
MUST_USE bool overlay_check_shown(const struct copy *copy, const struct hidden *hidden,
                                  struct error *err);

/* The option of SANDBOX_MSG_OVERLAY that asks for SANDBOX_MSG_READY after the mount. */
#define OVERLAY_PROBE 1
