/* Finds git's config files on the host, masks their credentials (P1), and edits them safely. */
#pragma once

#include "sandbox/plan/plan.h"
#include "sandbox/workspace/guard/guard_record.h"

/* Adds the real paths of the repositories' config files, and of those that they include. */
void guards_find_configs(const struct plan *plan, const struct strlist *repositories,
                         struct strlist *found);

/* P1: masks the credentials in each git config file that the plan still shows unchanged. */
void guards_mask_configs(const struct guard_record *guards, struct plan *plan,
                         const struct strlist *repositories);
/*
 * For a git config that the host has replaced, so that the agent could write to it for a moment.
 * Moves the new settings that run a program from the file to `guard->kept_back`.
 */
MUST_USE bool guard_config_remove_programs(const struct guard_record *guards, struct guard *guard,
                                           struct error *err);

/* Git's own lock file, which excludes a git on the host. An agent may have left a stale one. */
struct config_lock {
    int parent;
    char *name; /* NULL if the lock is not ours */
};

/* Waits up to a second for the lock, and then goes on without it. */
struct config_lock guard_config_lock(const char *path);
void guard_config_unlock(struct config_lock *lock);
MUST_USE bool guard_config_write(const struct guard_record *guards, const struct config_lock *lock,
                                 const char *path, struct span text, struct error *err);
