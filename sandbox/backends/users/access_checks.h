/*
 * The `users` back end mounts nothing, so the files' permissions must already give the view that
 * was asked for. The launcher turns the view_spec into access checks, and the agent's user runs
 * them before the command starts.
 */
#pragma once

#include "sandbox/setup/view.h"

/* As view_build, but it fills `plan->access_checks`. It fails on a setting that needs mounts. */
MUST_USE bool access_checks_plan(struct view *view, struct plan *plan, const struct view_spec *spec,
                                 struct error *err);

/* As the agent: makes its home, enters the workspace, and fails on the first failed check. */
MUST_USE bool access_checks_run(const struct strlist *access_checks, struct error *err);
