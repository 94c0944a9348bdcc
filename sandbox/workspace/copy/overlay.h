/* What overlay.c, which builds an overlay, shares with overlay_running.c, which keeps it right. */
#pragma once

#include "sandbox/workspace/overlay_setup.h"

/*
 * For one run, each root has a directory under the copy's MOUNTS. It holds MERGED and MASKS, and
 * links to the rest: WORK, HOST, and the copy's layers as 0, 1 and so on. The kernel gets these
 * short names, since it takes one page of options and gives ':' and ',' a meaning.
 */
#define MOUNTS "mounts"
#define MERGED "merged"
#define MASKS "masks"
#define WORK "work"
#define HOST "host"
/* Beside them: the stand-ins that overlay_cover put in the upper layer, each path ended by NUL. */
#define COVERED "covered"

/* The MOUNT_COPY that `path` lies directly in, whatever is mounted at `path` itself; or NULL. */
const struct mount *overlay_root_above(const struct plan *plan, const char *path);
/* The end of `path`, from the root. */
const char *overlay_relative(const struct mount *root, const char *path);
/* `path` starts at the top of the layer. */
ALLOCATES char *overlay_layer_path(const struct mount *root, const char *layer, const char *path);
/* Whether agents wrote `path`, and did not delete it later. */
bool overlay_is_in_layers(const struct mount *root, const char *path);
/* `type` is S_IFREG, S_IFDIR for an opaque directory, 0 for a plain one, or S_IFCHR for a whiteout.
 */
MUST_USE bool overlay_write_mask(const struct mount *root, const char *path, mode_t type,
                                 struct span text, struct error *err);
