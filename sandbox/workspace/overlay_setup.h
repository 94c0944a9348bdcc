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

#include "sandbox/setup/view.h"
#include "sandbox/workspace/copy/copy.h"

/*
 * Opens the copy `name`, or a new one if it is NULL, for a plan that was built with VIEW_COPY. The
 * workspace and its repository become MOUNT_COPY, and what hides a file in them becomes MOUNT_MASK.
 * Give `*copy`, unless it is NULL, to overlay_end, after a failure too.
 */
MUST_USE bool overlay_begin(struct copy **copy, const char *name, struct plan *plan,
                            const struct view *view, const struct view_spec *spec,
                            struct error *err);
/*
 * The same in two steps, for the rest of a live run's repository (rest.h). The first makes or
 * resumes a COPY_HELD of `root`, and fails if no overlay can be mounted there. The second adds the
 * masks.
 */
MUST_USE bool overlay_try(struct copy **copy, const char *name, struct plan *plan, const char *root,
                          const char *state, struct error *err);
MUST_USE bool overlay_fill(struct copy *copy, struct plan *plan, const struct view *view,
                           const struct view_spec *spec, struct error *err);
/*
 * P1: an agent may have put what `show` let it read anywhere in the copy's layers. So this fails
 * unless the run shows all that earlier ones did, and the error is a clause that says what to give.
 */
MUST_USE bool overlay_check_shown(const struct copy *copy, const struct hidden *hidden,
                                  struct error *err);
/* Before the job runs: writes the masks again, whose text may have changed in the plan. */
MUST_USE bool overlay_update(const struct plan *plan, struct error *err);
/* Once nothing in the sandbox lives. The copy stays open. */
MUST_USE bool overlay_end(struct copy *copy, struct error *err);

/* The option of a NOTE_OVERLAY that asks for NOTE_READY once the overlay is mounted. */
#define OVERLAY_TRIAL 1
/* What overlay_mount needs for a MOUNT_COPY of the plan. */
void overlay_describe(const struct plan *plan, const struct mount *root, struct strlist *words);
/* For the stage that has made the user namespace: mounts the overlay at the root's source. */
MUST_USE bool overlay_mount(const struct strlist *words, struct error *err);

/* Whether the host's real `path` lies in a copy and under a mask. */
bool overlay_is_masked(const struct plan *plan, const char *path);
/* Whether the agent sees the host's real `path`, or a mask of it, through a copy. */
bool overlay_holds(const struct plan *plan, const char *path);
/*
 * Masks a file that the host made in mid-run, where overlay_holds is true. `init` is the pidfd of
 * the sandbox's first process, and the others must be frozen.
 */
MUST_USE bool overlay_cover(struct plan *plan, int init, const char *path, struct span text,
                            struct error *err);

/*
 * An overlay caches each name that it has looked up, and so misses what the host then creates,
 * replaces or removes. This drops the names that no process is using. It needs no freeze.
 */
MUST_USE bool overlay_refresh(const struct plan *plan, int init, struct error *err);
/*
 * After a refresh, in a frozen sandbox: whether the directory that the host moved away from `path`
 * may still be seen there. The agent is then using it, or has written in it.
 */
bool overlay_is_stale(const struct plan *plan, int init, const char *path);
