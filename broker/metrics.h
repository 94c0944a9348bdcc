/*
 * The broker's counters and gauges, in Prometheus' text format. Every label takes its values from a
 * table in the program, so no agent can add a series.
 */
#pragma once

#include "broker/internal.h"

#define METRICS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

void metrics_write(struct buf *out, const struct broker *broker);
