/* The environment and the files that the command starts with. */
#pragma once

#include <jansson.h>

#include "cli/run/settings.h"

/* Fills all but `job->command`, from the broker's READY document. */
MUST_USE bool job_fill(struct job *job, const struct run_settings *settings,
                       const struct plan *plan, const struct view *view, const json_t *ready,
                       struct error *err);
