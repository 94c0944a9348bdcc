/* The audit log's account of a sandbox. */
#pragma once

#include <jansson.h>

#include "cli/supervisor/instance.h"
#include "sandbox/backends/backend.h"

/* Each returns once the broker has written the record. */
MUST_USE bool record_sandbox(const struct instance *instance, const struct backend *backend,
                             const struct plan *plan, const char *workspace, unsigned applied,
                             struct error *err);
MUST_USE bool record_verify(const struct instance *instance, const json_t *report,
                            struct error *err);
