/* Durations and sizes as people write them, in the policy file and in flags. */
#pragma once

#include "common/buf.h"
#include "common/error.h"

/* Takes 500ms, 90s, 15m, 1.5h, 1h30m, 7d, "2 hours" or bare seconds; at most 100 years. */
MUST_USE bool quantity_parse_duration(struct span text, int64_t *milliseconds, struct error *err);
/* Takes bare bytes, 64K, 64KB, 64KiB, 1.5M, 4G or 1T. All units are powers of 1024. */
MUST_USE bool quantity_parse_size(struct span text, uint64_t *bytes, struct error *err);
/* Takes a whole number, such as 10000, 10_000 or 10,000. */
MUST_USE bool quantity_parse_number(struct span text, uint64_t *number, struct error *err);

/* Each adds the value in the largest unit that divides it. */
void quantity_format_duration(struct buf *out, int64_t milliseconds);
void quantity_format_size(struct buf *out, uint64_t bytes);
