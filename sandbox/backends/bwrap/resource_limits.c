#include "sandbox/backends/bwrap/resource_limits.h"

#include <stdlib.h>
#include <unistd.h>

#include "sandbox/backends/bwrap/cgroup.h"
#include "sandbox/plan/trusted.h"

/* The first stage, bwrap and the two threads of init are in the cgroup too. */
#define OWN_PROCESSES 4

bool limits_prepare(const struct plan *plan, struct launch *launch, struct limit_method *how,
                    struct error *err)
{
    how->by_cgroup[CONTROL_MEMORY] = plan->memory;
    how->by_cgroup[CONTROL_PIDS] = plan->pids ? plan->pids + OWN_PROCESSES : 0;
    how->by_manager = (plan->memory || plan->pids) && cgroup_has_manager();
    if (how->by_manager)
        return true;

    if (plan->memory && !cgroup_make(CONTROL_MEMORY, plan->memory, &launch->cgroups, err)) {
        const struct error cause = *err;
        return FAIL(err,
                    "cannot limit memory: %s; that takes cgroup v2 and a systemd login session, or "
                    "root; or drop the limit",
                    cause.text);
    }
    how->pids_by_rlimit = plan->pids && !cgroup_make(CONTROL_PIDS, how->by_cgroup[CONTROL_PIDS],
                                                     &launch->cgroups, err);
    if (how->pids_by_rlimit)
        how->by_cgroup[CONTROL_PIDS] = 0;
    return true;
}

bool limits_add_manager(const struct plan *plan, const struct limit_method *how,
                        struct strlist *words, struct strlist *environment, struct error *err)
{
    AUTO_FREE char *program = trusted_find_program(plan, "systemd-run");
    const char *runtime = getenv("XDG_RUNTIME_DIR");
    if (!program)
        return FAIL(err, "the limits need systemd-run, which is in no directory of root's on PATH; "
                         "add it, or drop them");

    STRLIST_ADD(words, program, "--scope", "--quiet", "--collect");
    if (geteuid() != 0 && runtime) {
        STRLIST_ADD(words, "--user");
        strlist_take(environment, mem_format("XDG_RUNTIME_DIR=%s", runtime));
    }
    for (enum control control = 0; control < CONTROL_COUNT; control++) {
        if (how->by_cgroup[control])
            cgroup_add_properties(words, control, how->by_cgroup[control]);
    }
    return true;
}
