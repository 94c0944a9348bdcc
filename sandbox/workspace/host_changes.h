/* Hides or guards again what the host has changed during a run (watcher.h). */
#pragma once

#include "sandbox/workspace/guard/guard_record.h"
#include "sandbox/workspace/hidden/hidden_set.h"
#include "sandbox/workspace/watch/watcher_change.h"

/*
 * The sandbox, whose first process is the pidfd `init`, must be frozen. If the agent may have used
 * the moment in which a file lay open, `alarms` gets a clause that says so. A failure does not keep
 * the other changes from being dealt with, and leaves in `changes` those that are still to do.
 */
MUST_USE bool host_changes_protect(struct hidden *hidden, struct guard_record *guards,
                                   struct plan *plan, int init, struct watcher_changes *changes,
                                   struct strlist *alarms, struct error *err);
/* Once the sandbox has ended: covers nothing, and only adds the clauses for what was read. */
void host_changes_find_reads(struct hidden *hidden, struct guard_record *guards, struct plan *plan,
                             const struct watcher_changes *changes, struct strlist *alarms);
