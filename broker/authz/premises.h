/*
 * The settings by which a request is judged only once, so that judge_again cannot follow them: OPA,
 * and how its credentials are carried. A request that waits while they change is refused.
 */
#pragma once

#include "broker/authz/inflight.h"

/* A text to compare, for mem_free. */
ALLOCATES char *premises_describe(const struct policy *policy, const struct inflight *inflight);
/* Whether those of a held passage are what they were when it began to wait. */
bool premises_hold(const struct policy *policy, const struct inflight *inflight);
