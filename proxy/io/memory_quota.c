#include "proxy/io/memory_quota.h"

#include "common/clock.h"
#include "common/log.h"
#include "proxy/io/current_limits.h"

#define QUIET_TIME (60 * CLOCK_SECOND)

static struct shares held;

bool memory_charge(struct charge *charge, uint64_t session, size_t size)
{
    size_t before = charge->size;
    size -= size % MEMORY_GRAIN;
    if (size || before)
        shares_set(&held, charge, session, size);
    return size > before;
}

void memory_release(struct charge *charge)
{
    memory_charge(charge, charge->session, 0);
}

uint64_t memory_share(void)
{
    uint64_t most = current_limit(LIMIT_TOTAL_MEMORY);
    return MIN(current_limit(LIMIT_MEMORY), most - MIN(most, held.total));
}

static bool holds_over(uint64_t session, uint64_t size)
{
    return held.total > size && shares_of(&held, session) > size;
}

bool memory_is_over(uint64_t session)
{
    return held.total && holds_over(session, memory_share());
}

bool memory_is_far_over(uint64_t session)
{
    static int64_t quiet_until;
    uint64_t share = memory_share();
    if (!holds_over(session, share + share / 4))
        return false;
    if (clock_steady() >= quiet_until) {
        log_line("closing connections that hold more than their session's share of memory; see "
                 "limits.memory and limits.total_memory");
        quiet_until = clock_steady() + QUIET_TIME;
    }
    return true;
}
