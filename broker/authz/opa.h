/*
 * The gate that puts each request to an Open Policy Agent server, if the policy names one. Sessions
 * take turns at a bounded number of calls, so that a busy one cannot starve the others.
 */
#pragma once

#include "broker/authz/gates.h"

#define OPA_CALLS_MAX 32

enum opa_outcome {
    OPA_ALLOW,
    OPA_DENY,
    OPA_FAILURE,
    OPA_OUTCOME_COUNT,
};

/* The queries of one session that wait for their turn. A zeroed struct is empty. */
struct opa_line {
    TAILQ_HEAD(, opa_query) queries;
    TAILQ_ENTRY(opa_line) link;
};

/* A zeroed struct is idle. */
struct opa {
    TAILQ_HEAD(, opa_line) lines; /* those that are not empty */
    size_t calls;
    int64_t quiet_until; /* no failure is logged before this */
};

extern const struct gate gate_opa;
