/* The limits that a policy's `limits:` can set. A new one is a name here and a row in limit.c. */
#pragma once

#include "common/base.h"

enum limit {
    LIMIT_HEAD_SIZE,
    LIMIT_CONNECTIONS,
    LIMIT_TOKENS,
    LIMIT_STREAMS,
    LIMIT_SESSIONS,
    LIMIT_RATE,
    LIMIT_AUDIT_BYTES,
    LIMIT_MEMORY,
    LIMIT_TOTAL_MEMORY,
    LIMIT_HEAD_TIMEOUT,
    LIMIT_IDLE_TIMEOUT,
    LIMIT_CONNECT_TIMEOUT,
    LIMIT_RESPONSE_TIMEOUT,
    LIMIT_STALL_TIMEOUT,
    LIMIT_APPROVAL_TIMEOUT,
    LIMIT_DRAIN_TIMEOUT,
    LIMIT_COUNT,
};

enum limit_unit {
    UNIT_NUMBER,
    UNIT_BYTES,
    UNIT_MILLISECONDS,
};

struct limit_info {
    const char *key;
    enum limit_unit unit;
    uint64_t min, default_value, max;
};

struct limits {
    uint64_t items[LIMIT_COUNT];
};

const struct limit_info *limit_info(enum limit limit);
struct limits limit_defaults(void);
