/*
 * A private copy during a run. Each root is a kernel overlay of these layers, top first:
 *
 *   the copy's upper layer, then its frozen layers   the agents' writes (copy.h)
 *   the masks                                        the stand-ins for this run's hidden files
 *   the host's directory                             never written
 *
 * A mask is a file and not a mount. So the agent can delete or move it, and it stays in place when
 * the host replaces the file under it.
 */
#pragma once

#include "sandbox/plan/plan.h"
#include "sandbox/workspace/copy/copy.h"

/*
 * During a run each root has a directory, its layout, under the copy's "mounts". It holds "merged",
 * "masks", and the links "work", "host", and 0, 1 and so on to the copy's layers. The kernel gets
 * these short names, because it takes one page of options and gives ':' and ',' a meaning.
 */
#define OVERLAY_MOUNTS "mounts"
#define OVERLAY_MERGED "merged"
#define OVERLAY_MASKS "masks"
#define OVERLAY_WORK "work"
#define OVERLAY_HOST "host"

/* The MOUNT_COPY that `path` lies directly in, whatever is mounted at `path` itself; or NULL. */
const struct mount *overlay_root_above(const struct plan *plan, const char *path);
/* The path of `path` in the named part of the root's layout, for mem_free. */
ALLOCATES char *overlay_layer_path(const struct mount *root, const char *layer, const char *path);
/* Whether agents wrote `path`, and did not delete it later. */
bool overlay_is_in_layers(const struct mount *root, const char *path);
/* `type` is S_IFREG, S_IFDIR (opaque), 0 (a plain directory) or S_IFCHR (a whiteout). */
MUST_USE bool overlay_write_mask(const struct mount *root, const char *path, mode_t type,
                                 struct span text, struct error *err);

/* Removes the layouts of all roots. */
MUST_USE bool overlay_remove_layout(const struct copy *copy, struct error *err);

/* Before the job runs: writes the masks again, because their text in the plan may have changed. */
MUST_USE bool overlay_update(const struct plan *plan, struct error *err);

/* Call it once every process in the sandbox has ended. The copy stays open. */
MUST_USE bool overlay_end(struct copy *copy, struct error *err);

/* Adds the arguments of overlay_mount for a MOUNT_COPY of the plan. */
void overlay_describe(const struct plan *plan, const struct mount *root, struct strlist *arguments);

/* For the stage that has made the user namespace: mounts the overlay at the root's source. */
MUST_USE bool overlay_mount(const struct strlist *arguments, struct error *err);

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
 * An overlay caches each name that it has looked up, and so misses the host's later changes to it.
 * This drops the cached names that no process is using. The sandbox need not be frozen.
 */
MUST_USE bool overlay_refresh(const struct plan *plan, int init, struct error *err);

/*
 * After a refresh, in a frozen sandbox: whether the agent may still see the directory that the host
 * moved away from `path`. That happens if the agent is using it, or has written in it.
 */
bool overlay_is_stale(const struct plan *plan, int init, const char *path);
