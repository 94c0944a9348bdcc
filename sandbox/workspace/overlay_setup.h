/*
 * A private copy, as a run uses it: each root is a kernel overlay of these layers, top first.
 *
 *   the copy's upper layer, then its frozen layers   what agents wrote (copy.h)
 *   the masks                                        what stands in for hidden files in this run
 *   the host's directory                             never written
 *
 * A mask is a file and not a mount, so the agent can delete or move it, and it stays in place when
 * the host replaces the file under it.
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
 * workspace and its repository become MOUNT_COPY, and what hides a file in them becomes MOUNT_MASK.
 * Give `*copy`, unless it is NULL, to overlay_end, after a failure too.
 */
MUST_USE bool overlay_begin(struct copy **copy, const char *name, struct plan *plan,
                            const struct overlay_inputs *inputs, struct error *err);
/*
 * The same in two steps, for the rest of a live run's repository (rest.h). The first makes or
 * resumes a COPY_HELD of `root`, and fails if no overlay can be mounted there. The second adds the
 * masks.
 */
MUST_USE bool overlay_try(struct copy **copy, const char *name, struct plan *plan, const char *root,
                          const char *state, struct error *err);
MUST_USE bool overlay_fill(struct copy *copy, struct plan *plan,
                           const struct overlay_inputs *inputs, struct error *err);
/*
 * P1: an agent may have put what `show` let it read anywhere in the copy's layers. So this fails
 * unless the run shows all that earlier ones did, and the error is a clause that says what to give.
 */
MUST_USE bool overlay_check_shown(const struct copy *copy, const struct hidden *hidden,
                                  struct error *err);

/* The option of a NOTE_OVERLAY that asks for NOTE_READY once the overlay is mounted. */
#define OVERLAY_TRIAL 1
