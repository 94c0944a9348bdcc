/* What authorization has done since the broker started, for the metrics. */
#pragma once

#include "ipc/refusal.h"

enum approval_step {
    APPROVAL_HELD,
    APPROVAL_APPROVED,
    APPROVAL_COVERED,
    APPROVAL_REJECTED,
    APPROVAL_TIMED_OUT,
    APPROVAL_WITHDRAWN,
    APPROVAL_STEP_COUNT,
};

enum opa_outcome {
    OPA_ALLOW,
    OPA_DENY,
    OPA_FAILURE,
    OPA_OUTCOME_COUNT,
};

/* No status, and 1xx to 5xx. */
#define STATUS_CLASS_COUNT 6

/* The histogram's upper bounds, in milliseconds. A model's answer takes minutes. */
static const int64_t duration_bounds[] = {5,    25,    100,   250,    1000,
                                          2500, 10000, 30000, 120000, 600000};

struct counters {
    uint64_t requests[REFUSAL_COUNT]; /* REFUSAL_NONE counts those that were allowed */
    uint64_t errors[REFUSAL_COUNT], statuses[STATUS_CLASS_COUNT];
    uint64_t durations[COUNT_OF(duration_bounds) + 1], total_ms;
    uint64_t bytes_sent, bytes_received, redactions;
    uint64_t approvals[APPROVAL_STEP_COUNT], opa[OPA_OUTCOME_COUNT];
};
