/*
 * Counts the memory that the proxy holds for each session: buffers, heads, and bodies that are
 * being inspected. A session's quota is limits.memory, or the unused part of limits.total_memory if
 * that is less, so greedy sessions always leave room for another.
 *
 * While a session is over its quota, each of its exchanges fails when it next runs. A connection
 * can also fill with no exchange, so it is closed if it grows while the session is far over.
 */
#pragma once

#include "proxy/io/session_usage.h"

/* Charges are rounded down to a multiple of this, so a small request needs no accounting. */
#define MEMORY_GRAIN (16 * KIB)

#define MEMORY_REFUSAL "this session's open requests hold its share of the proxy's memory"
#define MEMORY_HINT "finish some, or raise limits.memory and limits.total_memory"

/* Sets the charge to `size`. Returns whether it has grown. */
bool memory_charge(struct charge *charge, uint64_t session, size_t size);
void memory_release(struct charge *charge);

/* The most that any one session may hold now. */
uint64_t memory_quota(void);
bool memory_is_over(uint64_t session);
/* By a quarter of the quota. If true, it also tells the operator, at most once a minute. */
bool memory_is_far_over(uint64_t session);
