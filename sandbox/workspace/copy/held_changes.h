/*
 * Stores the changes that the review of a live run holds back. They go into a COPY_HELD in
 * overlayfs's format, so that `diff`, `apply` and `undo` treat them like any other copy.
 */
#pragma once

#include "common/table.h"
#include "sandbox/workspace/copy/copy.h"

/*
 * Stores that the real path `path` should become the file, link or tree at `source`, or be deleted
 * if `source` is NULL. `source` is copied as hostile input, and stays in place. The base of the
 * change is the present state of `path`, so restore the user's version first. If `source` is `path`
 * itself, it is moved aside: it is stored as a new file or tree, and then removed from the host.
 */
MUST_USE bool held_changes_add(struct copy *copy, const char *path, const char *source,
                               struct error *err);
/* The same for a regular file with these bytes, and with the mode of the host's file. */
MUST_USE bool held_changes_add_text(struct copy *copy, const char *path, struct span text,
                                    struct error *err);
/* Whether any path was added, as opposed to being written through an overlay. */
bool held_changes_exist(const struct copy *copy);
/* Puts each path that was added into the table. */
MUST_USE bool held_changes_load(const struct copy *copy, struct table *paths, struct error *err);

/* Records when a live run began. A run that resumes held changes keeps the time of the first. */
void held_changes_set_start(const struct copy *copy, uint64_t began);
/* That time in nanoseconds, or else the time when the copy was last used. */
uint64_t held_changes_start(const struct copy *copy);
