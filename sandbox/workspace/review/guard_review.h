/*
 * P7: reviews a live run at its end. Harmless git settings are merged back. The agent's other
 * changes to guarded files are held in a copy for `postern workspace apply`, and the user's
 * versions are restored. Nothing is deleted: a file that cannot be held stays beside its place,
 * renamed.
 *
 *   review_hold     holds one change, and restores the user's version; it merges git's config files
 *   review_host     searches the host for files that the agent planted, changed or removed
 *   guard_review    runs those, compares the private copies, and reports the changes to the
 *                   outer tree (outer_tree.h)
 */
#pragma once

#include "sandbox/workspace/copy/copy.h"
#include "sandbox/workspace/guard/guard_record.h"

/* Records which copy has the run's overlay, so that a run that is killed can be reviewed too. */
MUST_USE bool outer_changes_register(const struct guard_record *guards, const struct copy *copy,
                                     struct error *err);
/* These log a failure. The copy must still be closed. */
void outer_changes_discard(struct copy *copy);
void outer_changes_discard_if_empty(struct copy *copy);

/* How often the time of a record's directory is set while its run lives. */
#define GUARD_HEARTBEAT_SECONDS 5

/*
 * Reviews a run whose sandbox is dead, logs the result, and removes the record. Returns the name of
 * the copy with the held changes, for mem_free, or NULL if there are none.
 */
char *guard_review_run(struct guard_record *guards);
/* The same for each killed run in the state directory. It logs how to apply their changes. */
MUST_USE bool guard_review_abandoned(const char *state, struct error *err);
