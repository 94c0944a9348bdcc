/*
 * The console's view of an instance's audit log: the latest records about requests, and how many
 * requests each of the last few minutes had.
 */
#pragma once

#include <jansson.h>

#include "common/mem.h"

struct recent_records;

/* It lasts as long as the process, and borrows `instance`. */
ALLOCATES struct recent_records *recent_new(const char *state, const char *instance);
/* Reads the records that have been written since the last call. */
void recent_follow(struct recent_records *recent);

/*
 * Follows the log, and returns {"now", "first", "next", "step", "traffic": [[ALLOWED, REFUSED]...],
 * "records"}, with the records from number `from` on. A request that no rule allowed also has
 * "hint", a rule that would allow it.
 */
json_t *recent_report(struct recent_records *recent, uint64_t from);
