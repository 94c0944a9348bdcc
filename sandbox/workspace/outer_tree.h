/*
 * The outer tree is the rest of the working tree, in a live run from a subdirectory. A checkout
 * changes files all over the tree, and git skips read-only files and still exits with 0 (P8). So
 * the outer tree is an overlay, with the workspace and the git directory mounted live on top of it.
 * Its upper layer belongs to the COPY_HELD that also gets the run's guarded changes, so the user
 * has one thing to apply. The next such run resumes that copy, if it has not been applied.
 */
#pragma once

#include "sandbox/workspace/overlay_setup.h"

/*
 * For a plan that was built with VIEW_WRITE. It does nothing unless the tree is partly writable. If
 * no overlay can be mounted, it makes the git directory read-only and says so. `*copy`, unless it
 * is NULL, holds the copy's lock, even after a failure. Close it before the review.
 */
MUST_USE bool outer_tree_begin(struct copy **copy, struct plan *plan,
                               const struct overlay_inputs *inputs, struct error *err);
/* In place of the review, for a run that did not start. The copy must still be closed. */
void outer_tree_cancel(struct copy *copy);
