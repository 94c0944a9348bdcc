/* One check of `postern verify`: it gathers faults, and ends as an entry of a JSON list. */
#pragma once

#include <jansson.h>

#include "common/buf.h"

#define CHECK_PASS "pass"
#define CHECK_FAIL "fail"
#define CHECK_NOT_APPLICABLE "not_applicable"

struct verify_check {
    const char *layer, *name;
    size_t faults;
    struct buf evidence; /* the first few faults */
};

void check_fault(struct verify_check *check, const char *format, ...) PRINTF_LIKE(2, 3);
/* Adds {layer, name, result, evidence} to `checks`. The text is the evidence if it has passed. */
void check_end(struct verify_check *check, json_t *checks, const char *format, ...)
    PRINTF_LIKE(3, 4);
void check_skip(const struct verify_check *check, json_t *checks, const char *why);
