/* Counts what filters hold against their session's share of memory. */
#pragma once

#include "proxy/filter/filter.h"
#include "proxy/io/memory_quota.h"

/*
 * Makes the charge `size`, to the session of the stack that `filter` is in. False, with the part to
 * give in `*error`, if it has grown and that session is over its share. memory_release ends it.
 */
MUST_USE bool budget_charge(struct charge *charge, const struct filter *filter, size_t size,
                            struct part *error);
