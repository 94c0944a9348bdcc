/* The policy's `audit:`. */
#pragma once

#include "common/base.h"

#define AUDIT_DEFAULT_ROTATE (UINT64_C(64) * MIB)
/* No record is removed unless the policy says so. */
#define AUDIT_DEFAULT_KEEP UINT64_MAX

struct audit_settings {
    uint64_t rotate, keep; /* in bytes */
    int64_t max_age;       /* in milliseconds; 0 for any age */
    bool to_stdout;
};
