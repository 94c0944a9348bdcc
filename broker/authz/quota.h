/*
 * What one session may cost the broker over time: requests, matching, leaf certificates and bytes
 * of audit log. Times are on the steady clock.
 */
#pragma once

#include "broker/authz/decision.h"

/* A session may spend this many seconds of limits.rate at once. */
#define QUOTA_BURST_SECONDS 2
/* Matching steps a second: at least so many, and more as limits.rate is raised. */
#define QUOTA_STEP_RATE 10000000
#define QUOTA_STEPS_PER_REQUEST 200
#define QUOTA_LEAF_BURST 4096
#define QUOTA_LEAF_RATE 200
/* Refusals that get records of their own: `rate_limited` or unauthenticated, and all others. */
#define QUOTA_THROTTLED_BURST 100
#define QUOTA_THROTTLED_RATE 1
#define QUOTA_REFUSAL_BURST 10000
#define QUOTA_REFUSAL_RATE 100

/* With a NULL session, it limits the recorded refusals of all unauthenticated callers. */
ALLOCATES struct quota *quota_new(struct runtime *runtime, struct session *session);
/* Records the refusals that have only been counted, and frees. Takes NULL. */
void quota_free(struct quota *quota);

/* Each refuses with `rate_limited`. The first spends one request, and checks steps and log too. */
bool quota_admit(struct quota *quota, int64_t now, struct decision *decision);
MUST_USE bool quota_admit_leaf(struct quota *quota, int64_t now, struct decision *decision);
MUST_USE bool quota_check_log(struct quota *quota, int64_t now, struct decision *decision);

/* Whether a refusal gets records of its own. If not, it is counted, so it cannot fill the disk. */
bool quota_admit_refusal(struct quota *quota, int64_t now, enum refusal refusal);

/* A session that is in debt for steps is not admitted. */
void quota_charge_steps(struct quota *quota, uint64_t steps);
/* Charges the steps that a REQUEST_BUDGET has lost, beyond those of an ordinary request. */
void quota_charge_budget(struct quota *quota, const struct match_budget *budget);
/* A `response` record names no session, so it is paid for with its request. */
void quota_charge_response(struct quota *quota);
