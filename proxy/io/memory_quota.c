#include "proxy/io/memory_quota.h"

#include "common/clock.h"
#include "common/log.h"
#include "proxy/io/current_limits.h"

#define LOG_INTERVAL (60 * CLOCK_SECOND)

static struct session_usage held;

bool memory_charge(struct charge *charge, uint64_t session, size_t size)
{
    size_t before = charge->size;
    size -= size % MEMORY_GRAIN;
    if (size || before)
        usage_set(&held, charge, session, size);
    return size > before;
}

void memory_release(struct charge *charge)
{
    memory_charge(charge, charge->session, 0);
}

uint64_t memory_quota(void)
{
    uint64_t most = current_limit(LIMIT_TOTAL_MEMORY);
    return MIN(current_limit(LIMIT_MEMORY), most - MIN(most, held.total));
}

static bool holds_over(uint64_t session, uint64_t size)
{
    return held.total > size && usage_of(&held, session) > size;
}

bool memory_is_over(uint64_t session)
{
    return held.total && holds_over(session, memory_quota());
}

bool memory_is_far_over(uint64_t session)
{
    static int64_t next_log_time;
    uint64_t quota = memory_quota();
    if (!holds_over(session, quota + quota / 4))
        return false;
    if (clock_steady() >= next_log_time) {
        log_line("closing connections that hold more than their session's share of memory; see "
                 "limits.memory and limits.total_memory");
        next_log_time = clock_steady() + LOG_INTERVAL;
    }
    return true;
}
