/*
 * The `users` back end mounts nothing, so what a view would arrange must be so already. The
 * launcher turns the wishes into demands, and the agent's user checks them before anything runs.
 */
#pragma once

#include "sandbox/setup/view.h"

/* As view_build, but it fills `plan->demands`. It fails on a wish that no demand can stand for. */
MUST_USE bool demand_plan(struct view *view, struct plan *plan, const struct view_spec *spec,
                          struct error *err);

/* As the agent: makes its home, enters the workspace, and fails on the first unmet demand. */
MUST_USE bool demand_meet(const struct strlist *demands, struct error *err);
