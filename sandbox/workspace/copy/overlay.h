/* What overlay.c, which builds an overlay, shares with overlay_running.c, which keeps it right. */
#pragma once

#include "sandbox/plan/plan.h"
#include "sandbox/workspace/copy/copy.h"

/*
 * For one run, each root has a directory under the copy's MOUNTS. It holds MERGED and MASKS, and
 * links to the rest: WORK, HOST, and the copy's layers as 0, 1 and so on. The kernel gets these
 * short names, since it takes one page of options and gives ':' and ',' a meaning.
 */
#define OVERLAY_MOUNTS "mounts"
#define OVERLAY_MERGED "merged"
#define OVERLAY_MASKS "masks"
#define OVERLAY_WORK "work"
#define OVERLAY_HOST "host"

/* The MOUNT_COPY that `path` lies directly in, whatever is mounted at `path` itself; or NULL. */
const struct mount *overlay_root_above(const struct plan *plan, const char *path);
/* `path` starts at the top of the layer. */
ALLOCATES char *overlay_layer_path(const struct mount *root, const char *layer, const char *path);
/* Whether agents wrote `path`, and did not delete it later. */
bool overlay_is_in_layers(const struct mount *root, const char *path);
/* `type` is S_IFREG, S_IFDIR for an opaque directory, 0 for a plain one, or S_IFCHR for a whiteout.
 */
MUST_USE bool overlay_write_mask(const struct mount *root, const char *path, mode_t type,
                                 struct span text, struct error *err);

/* Removes the directory MOUNTS. */
MUST_USE bool overlay_remove_layout(const struct copy *copy, struct error *err);

/* Before the job runs: writes the masks again, whose text may have changed in the plan. */
MUST_USE bool overlay_update(const struct plan *plan, struct error *err);

/* Once nothing in the sandbox lives. The copy stays open. */
MUST_USE bool overlay_end(struct copy *copy, struct error *err);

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
