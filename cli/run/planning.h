/* Turns a run's settings into the plan of its sandbox, and into the job that runs there. */
#pragma once

#include "cli/run/settings.h"
#include "sandbox/workspace/copy/copy.h"

/* Fills an empty plan and view. */
MUST_USE bool planning_fill(const struct run_settings *settings, const struct instance *instance,
                            struct plan *plan, struct view *view, struct copy **copy,
                            struct error *err);

/* Fills the job's environment and files, with the session's from the broker's READY document. */
MUST_USE bool planning_fill_job(struct job *job, const struct run_settings *settings,
                                const struct plan *plan, const struct view *view,
                                const json_t *ready, struct error *err);

/* Adds each of the settings' paths as an absolute one. Relative ones start at the workspace. */
void planning_add_paths(struct strlist *paths, const struct strlist *given);
