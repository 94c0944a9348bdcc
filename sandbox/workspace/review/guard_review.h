/*
 * The end of a live run (P7). Harmless git settings are merged back. Whatever else the agent did to
 * guarded files is held in a copy for `postern workspace apply`, and the host has the user's
 * version again. Nothing is deleted: what cannot be held stays beside its place, renamed.
 */
#pragma once

#include "sandbox/workspace/guard/guard_record.h"

/* How often the time of a record's directory is set while its run lives. */
#define GUARD_HEARTBEAT_SECONDS 5

/*
 * Reviews a run whose sandbox is dead, logs what it did, and removes the record. Returns the name
 * of the copy with the held changes, for mem_free, or NULL if there are none.
 */
char *guard_review_run(struct guard_record *guards);
/* The same for each run in the state directory that was killed. It logs how to apply their changes.
 */
MUST_USE bool guard_review_abandoned(const char *state, struct error *err);
