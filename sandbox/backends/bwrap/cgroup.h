/* Limits on memory and processes, by control groups of either version. */
#pragma once

#include <sys/types.h>

#include "sandbox/plan/plan.h"

/*
 * Makes a group below our own with this limit, for CONTROL_MEMORY or CONTROL_PIDS, and lists its
 * directory in `made`. Both limits share one directory where the kernel has one tree.
 */
MUST_USE bool cgroup_make(enum control control, uint64_t limit, struct strlist *made,
                          struct error *err);
MUST_USE bool cgroup_join(const struct strlist *made, pid_t pid, struct error *err);

/* Whether systemd could make the group in our place. */
bool cgroup_has_manager(void);
/* Adds systemd-run's flags for this limit. */
void cgroup_add_properties(struct strlist *words, enum control control, uint64_t limit);

/* Fails unless the kernel says that this process's own group has the limit, whoever made it. */
MUST_USE bool cgroup_check(enum control control, uint64_t limit, struct error *err);
