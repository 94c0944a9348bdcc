/*
 * What one session may cost the broker over time: requests, leaves and bytes of audit log
 * (docs/limits.md). Times are on the steady clock.
 */
#pragma once

#include "broker/authz/decision.h"
#include "common/rate_limiter.h"

/* A session may spend this many seconds of limits.rate at once. */
#define ALLOWANCE_BURST_SECONDS 2
/* Steps (policy/rules/path.h) a second: at least so many, and more as limits.rate is raised. */
#define ALLOWANCE_STEP_RATE 10000000
#define ALLOWANCE_STEPS_PER_REQUEST 200
#define ALLOWANCE_LEAF_BURST 4096
#define ALLOWANCE_LEAF_RATE 200
/* Refusals that get records of their own: those for `rate_limited`, and all others. */
#define ALLOWANCE_THROTTLED_BURST 100
#define ALLOWANCE_THROTTLED_RATE 1
#define ALLOWANCE_REFUSAL_BURST 10000
#define ALLOWANCE_REFUSAL_RATE 100

struct session;

ALLOCATES struct allowance *allowance_new(struct session *session);
/* Records the refusals that have only been counted, and frees. Takes NULL. */
void allowance_free(struct allowance *allowance);

/* Each refuses with `rate_limited`. The first spends one request, and checks the log's room too. */
bool allowance_admit(struct allowance *allowance, int64_t now, struct decision *decision);
MUST_USE bool allowance_admit_leaf(struct allowance *allowance, int64_t now,
                                   struct decision *decision);
MUST_USE bool allowance_check_log(struct allowance *allowance, int64_t now,
                                  struct decision *decision);

/* Whether a refusal gets records of its own. If not, it is counted in a `refusals` record. */
bool allowance_admit_refusal(struct allowance *allowance, int64_t now, enum refusal refusal);

/* For work beyond an ordinary request's. A session that is in debt for it is not admitted. */
void allowance_charge_steps(struct allowance *allowance, uint64_t steps);
/* Has the session pay for the record that has been begun. */
void allowance_charge_record(struct allowance *allowance);
/* A `response` record names no session, so it is paid for with its request. */
void allowance_charge_response(struct allowance *allowance);
