/* Describes a run's sandbox to the broker. */
#pragma once

#include "cli/run/settings.h"

/*
 * A new document for DECLARE: the paths and variables that the agent can reach. The broker refuses
 * a reload that would put a secret among them (P1).
 */
json_t *description_of_access(const struct run_settings *settings, const struct plan *plan,
                              const struct job *job);
/* A new body for POST /v1/sandbox: the controls that were requested, and those `applied`. */
json_t *description_of_controls(const struct run_settings *settings, const struct plan *plan,
                                unsigned applied);
