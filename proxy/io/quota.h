/* How much of the proxy's memory and descriptors each session holds, and may hold. */
#pragma once

#include "common/table.h"
#include "policy/limit.h"

/* The policy's limits, as the broker last sent them. Until then the defaults apply. */
void current_limits_set(const struct limits *limits);
uint64_t current_limit(enum limit limit);

/* How much of one resource each session uses. A zeroed struct counts nothing. */
struct session_usage {
    size_t total;
    struct table by_session; /* of size_t, for each session that uses any */
};

/* One object's part of the usage. It lives in the object, which sets it to 0 before it is freed. */
struct charge {
    uint64_t session;
    size_t size;
};

void usage_set(struct session_usage *usage, struct charge *charge, uint64_t session, size_t size);
size_t usage_of(const struct session_usage *usage, uint64_t session);

/* The descriptors that this process has left. The listeners and the pool ration them by session. */
void descriptors_count_listener(bool is_opened);
/* How many more connections the process can open. */
size_t descriptors_left(void);

/*
 * Counts the memory that the proxy holds for each session: buffers, heads, and bodies that are
 * being inspected. A session's quota is limits.memory, or the unused part of limits.total_memory if
 * that is less, so greedy sessions always leave room for another.
 *
 * While a session is over its quota, each of its exchanges fails when it next runs. A connection
 * can also fill with no exchange, so it is closed if it grows while the session is far over.
 */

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
