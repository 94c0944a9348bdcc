/* The policy's limits, as the broker last sent them. Until then the defaults apply. */
#pragma once

#include "policy/limit.h"

void current_limits_set(const struct limits *limits);
uint64_t current_limit(enum limit limit);
