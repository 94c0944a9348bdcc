/*
 * Chooses how a plan's limits are applied: by a scope of systemd's if there is a manager, else by
 * cgroups of our own, else, for processes, by RLIMIT_NPROC.
 */
#pragma once

#include "sandbox/backends/backend.h"

struct limit_method {
    uint64_t by_cgroup[CONTROL_COUNT]; /* 0 for none */
    bool by_manager, pids_by_rlimit;
};

/* Fills a zeroed `how`. The cgroups that it makes are listed in `launch`. */
MUST_USE bool limits_prepare(const struct plan *plan, struct launch *launch,
                             struct limit_method *how, struct error *err);
/* Adds systemd-run, which moves itself into a new scope and then becomes the words that follow. */
MUST_USE bool limits_add_manager(const struct plan *plan, const struct limit_method *how,
                                 struct strlist *words, struct strlist *environment,
                                 struct error *err);
