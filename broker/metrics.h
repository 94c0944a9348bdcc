/*
 * The process's counters, in Prometheus' text format. Counting is a few additions. Every label
 * takes its values from a table in the program, so no agent can add a series.
 */
#pragma once

#include "broker/authz/approvals.h"
#include "broker/authz/opa.h"

#define METRICS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

/* REFUSAL_NONE stands for a request that is allowed. */
void metrics_count_request(enum refusal refusal);
void metrics_count_response(const struct message_report *report, int64_t ms);
void metrics_count_approval(enum approval_step step);
void metrics_count_opa(enum opa_outcome outcome);
void metrics_count_proxy_start(void);

void metrics_write(struct buf *out, const struct broker *broker);
