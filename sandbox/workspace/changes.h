/* What a copy changes on the host: the one comparison behind the summary, `diff` and `apply`. */
#pragma once

#include "common/buf.h"
#include "sandbox/workspace/copy.h"

/*
 * Call these around each run in an overlay: before it is mounted, and after the last process that
 * can write to it has ended. They record what the host had, by which conflicts are found. `hidden`
 * lists the real paths that masks cover, which `apply` never touches. If a run is killed, the next
 * user of the copy ends it.
 */
MUST_USE bool changes_begin_run(struct copy *copy, const struct words *hidden, struct error *err);
MUST_USE bool changes_end_run(struct copy *copy, struct error *err);

/*
 * Stores in a COPY_HELD that the real path `path` should become the file, link or tree at `source`,
 * or be deleted if `source` is NULL. `source` is copied as hostile input, and is left in place. The
 * change is from what `path` is at this call, so put the user's version back first. If `source` is
 * `path` itself, it is moved aside: stored as a new file or tree, then removed from the host.
 */
MUST_USE bool changes_hold(struct copy *copy, const char *path, const char *source,
                           struct error *err);
/* The same for a regular file with these bytes. It keeps the mode of the host's file. */
MUST_USE bool changes_hold_text(struct copy *copy, const char *path, struct span text,
                                struct error *err);

/* Adds a line such as "2 added, 1 modified, 1 commit", or nothing if `apply` has nothing to take.
 */
MUST_USE bool changes_summary(struct copy *copy, struct buf *out, struct error *err);
