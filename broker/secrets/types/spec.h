/* Lists the secrets that a policy calls for, each with its type. */
#pragma once

#include "broker/secrets/types/type.h"

/* The name by which the operator knows the company proxy's password. No credential has a colon. */
#define VIA_SECRET_NAME "network:via"

/* Gives each in turn, but no optional credential that is absent. Start with `*cursor` at 0. */
bool secret_spec_next(const struct policy *policy, size_t *cursor, struct secret_spec *spec);
/* Whether the agent, which may be NULL, can come to need the secret. */
bool secret_spec_is_for(const struct secret_spec *spec, const struct agent *agent);
/* The same as secret_spec_next, but a run gets only the secrets that its own agent can need. */
bool secret_spec_next_used(const struct policy *policy, size_t *cursor, struct secret_spec *spec);
