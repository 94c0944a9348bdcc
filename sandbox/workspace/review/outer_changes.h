/* Reviews the agent's changes to the outer tree (outer_tree.h) at the end of a live run. */
#pragma once

#include "sandbox/workspace/copy/copy.h"
#include "sandbox/workspace/guard/guard_record.h"

/* Records which copy has the run's overlay, so that a run that is killed can be reviewed too. */
MUST_USE bool outer_changes_register(const struct guard_record *guards, const struct copy *copy,
                                     struct error *err);
/*
 * Ends the overlay and logs its changes. Returns its copy, in which the review holds the run's
 * other changes too; or NULL if the run had no overlay.
 */
struct copy *outer_changes_review(const struct guard_record *guards, bool *has_changes);
/* These log a failure. The copy must still be closed. */
void outer_changes_discard(struct copy *copy);
void outer_changes_discard_if_empty(struct copy *copy);
