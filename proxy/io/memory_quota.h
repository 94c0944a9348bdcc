/*
 * The memory that each session makes the proxy hold: buffers, heads and bodies that are being
 * checked. A session is over its share when it has more than limits.memory, or more than is left of
 * limits.total_memory, so however many are greedy there is room for another. Its exchanges then
 * fail as they move. Connections can fill with no exchange, and are cut if they grow far beyond
 * that.
 */
#pragma once

#include "proxy/io/session_usage.h"

/* A holder's last part of this size is not counted, so that a usual request costs no counting. */
#define MEMORY_GRAIN (16 * KIB)

#define MEMORY_REFUSAL "this session's open requests hold its share of the proxy's memory"
#define MEMORY_HINT "finish some, or raise limits.memory and limits.total_memory"

/* Says what a holder now has. Returns whether that is more than before. */
bool memory_charge(struct charge *charge, uint64_t session, size_t size);
void memory_release(struct charge *charge);

/* What any one session may hold now. */
uint64_t memory_share(void);
bool memory_is_over(uint64_t session);
/* Tells the operator, now and then, when it is true. */
bool memory_is_far_over(uint64_t session);
