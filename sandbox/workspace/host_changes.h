/* Hides or guards again the files that the host changes during a run (watcher.h). */
#pragma once

#include "sandbox/workspace/guard/guard_record.h"
#include "sandbox/workspace/hidden/hidden_set.h"
#include "sandbox/workspace/watch/watcher_change.h"

/*
 * The sandbox, whose first process is the pidfd `init`, must be frozen. If the agent may have read
 * or written a file while it was unprotected, `alarms` gets a clause that says so. After a failure
 * the other changes are still handled, and `changes` keeps those that failed. `guards` may be NULL.
 */
MUST_USE bool host_changes_protect(struct hidden *hidden, struct guard_record *guards,
                                   struct plan *plan, int init, struct watcher_changes *changes,
                                   struct strlist *alarms, struct error *err);
/* Once the sandbox has ended: mounts nothing, and only adds the alarms for files that were read. */
void host_changes_find_reads(struct hidden *hidden, struct guard_record *guards, struct plan *plan,
                             const struct watcher_changes *changes, struct strlist *alarms);
