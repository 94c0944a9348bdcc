/* The private copies of guarded files. They follow the user's changes during the run (P8). */
#pragma once

#include "sandbox/plan/plan.h"
#include "sandbox/workspace/guard/guard_record.h"

/* Whether `path` lies below a directory of which the agent has a copy. `guards` may be NULL. */
bool guard_copy_covers(const struct guard_record *guards, const char *path);
/* Whether the private copy of a guarded directory began with `path`. `guards` may be NULL. */
bool guard_copy_has(const struct guard_record *guards, const char *path);
/*
 * For a frozen sandbox: the host has made, changed or removed such a path. The copy gets the same
 * change, unless the agent has changed that file too. Each entry of a new directory needs a call.
 */
void guard_copy_follow(struct guard_record *guards, const char *path);
/* The same for a whole directory that the host has replaced, once `guard->host` has been read. */
void guard_copy_follow_all(const struct guard_record *guards, struct guard *guard);

/* Reads the guard's path as the user's version, without the plan's mounts under it. */
MUST_USE bool guard_read_host(const struct guard_record *guards, const struct plan *plan,
                              struct guard *guard, struct error *err);

/* Creates the private copy. `source` is the host's present version. */
MUST_USE bool guard_make_copy(struct guard_record *guards, struct guard *guard,
                              const struct saved_tree *source, struct error *err);

/* Adds the copy's mounts to the plan. */
void guard_mount_copy(const struct guard_record *guards, struct plan *plan,
                      const struct guard *guard);

/*
 * P8: the agent may remove a guarded file where removing it gives the agent nothing new, so that
 * `git stash -u` and `rm -rf` do the same inside the sandbox as outside.
 */

/*
 * The agent wants to remove the mount point `name` in `directory`, a descriptor from the sandbox.
 * If that is a private copy that may be removed, this removes the host's file, and with it the
 * mount, and returns true. The path is GUARD_SHARED from then on, so the review restores the file,
 * or saves it if its directory has gone too. `guards` may be NULL.
 */
bool guard_removal_try(struct guard_record *guards, struct plan *plan, int directory,
                       const char *name);
