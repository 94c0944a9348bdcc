/*
 * Whether the instance works and should be given work, and how it stops taking work. The broker
 * tells the proxy in a heartbeat, and the proxy's answer shows that its loop turns.
 */
#pragma once

#include "broker/internal.h"

#define HEARTBEAT_INTERVAL CLOCK_SECOND

/* Each gives the reason, in words that an agent may read; or NULL. */
const char *health_why_unhealthy(const struct broker *broker);
const char *health_why_unready(const struct broker *broker);

/*
 * A new list of {"name", "error"}, for the operator. Failing credentials make the instance neither
 * unhealthy nor unready, since everything else works and a restart would not fix them.
 */
json_t *health_failing_credentials(const struct broker *broker, enum secret_stage stage);

/* To be called every HEARTBEAT_INTERVAL. */
void health_beat(struct broker *broker);
/* Tells the probes of a change without waiting for the next heartbeat. */
void health_publish(struct broker *broker);

/*
 * A drain is how `serve` stops: its ports close, open requests get limits.drain_timeout to end by
 * themselves, and the rest are cut. The admin socket works throughout, so approvals do too. Each of
 * these two does nothing if the drain has come that far.
 */
void drain_begin(struct broker *broker);
void drain_cut(struct broker *broker);
/* The proxy has no connection left, or has gone. */
void drain_finish(struct broker *broker);
bool drain_is_over(const struct broker *broker);
