/*
 * The private copies of guarded files while a run lasts. They follow the user's changes, and give
 * way when the agent removes them, so that git does the same inside as outside (P8).
 */
#pragma once

#include "sandbox/plan/plan.h"
#include "sandbox/workspace/guard/guard_record.h"

/* Whether `path` lies below a directory of which the agent has a copy. `guards` may be NULL. */
bool guard_copy_covers(const struct guard_record *guards, const char *path);
/*
 * For a frozen sandbox: the host has made, changed or removed such a path. The copy gets the same
 * change, unless the agent has changed that file too. Each entry of a new directory needs a call.
 */
void guard_copy_follow(struct guard_record *guards, const char *path);
/* The same for all of a directory that the host has replaced, once `guard->host` has been read. */
void guard_copy_follow_all(const struct guard_record *guards, struct guard *guard);
/*
 * For a copy that is made during a run, when nothing has masked the credentials in it yet (P1):
 * takes those files out of `given`, unless the agent could read them in `before`.
 */
void guard_copy_drop_credentials(const struct guard_record *guards, const char *top,
                                 struct saved *given, const struct saved *before);

/*
 * The agent wants to remove the mount point `name` of `directory`, a descriptor from the sandbox.
 * If that is a private copy which may go, this removes the host's file and with it the mount, and
 * gives true. The path is shared from then on, so the end of the run puts the file back, or keeps
 * it if the directory around it has gone too. `guards` may be NULL.
 */
bool guard_copy_remove(struct guard_record *guards, struct plan *plan, int directory,
                       const char *name);
