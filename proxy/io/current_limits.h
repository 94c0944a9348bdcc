/* The limits that the broker last sent. */
#pragma once

#include "common/limit.h"

void current_limits_set(const struct limits *limits);
uint64_t current_limit(enum limit limit);
