/* What the files behind guards.h share. */
#pragma once

#include "sandbox/workspace/guard/guards.h"

/* guards.c */

/* Whether another run's agent can have written `path`. To this run, that looks like the host. */
bool guard_may_be_other_agents(struct guard_record *guards, const char *path);

/* guard_mount.c */

bool guard_is_config_name(const char *path);
/* Fails closed: text that git cannot parse may hold a credential, and is shown as empty. */
void guard_sanitize(struct span text, struct buf *out);

/* Takes what is at the guard's path as the user's version, without what the plan mounts in it. */
MUST_USE bool guard_read_host(const struct guard_record *guards, const struct plan *plan,
                              struct guard *guard, struct error *err);
/* Logs why that failed. */
void guard_announce_read_only(const struct error *why);
/* Records the identity of what is at the guard's path. */
void guard_note_cover(struct guard *guard);

bool guard_can_be_private(const struct guard *guard);
bool guard_may_be_tracked(const struct guard *guard);
/* Makes each of `files` that git tracks shared, since git unlinks a file to change it. */
void guard_share_tracked(struct guard_record *guards, struct strlist *files);

/* `claude --worktree` works in .claude/worktrees, which must exist to be mounted from the host. */
MUST_USE bool guard_make_room_for_checkouts(struct plan *plan, const struct guard *guard,
                                            struct error *err);
/* `source` is what the host has at the guard's path now. */
MUST_USE bool guard_make_copy(struct guard_record *guards, struct guard *guard,
                              const struct saved *source, struct error *err);
/* Adds the copy's mounts to the plan. */
void guard_mount_copy(const struct guard_record *guards, struct plan *plan,
                      const struct guard *guard);
