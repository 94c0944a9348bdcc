#include "proxy/io/quota.h"

#include <sys/resource.h>

#include "common/clock.h"
#include "common/log.h"
#include "proxy/io/transport.h"

static struct limits current;

void current_limits_set(const struct limits *limits)
{
    current = *limits;
}

uint64_t current_limit(enum limit limit)
{
    return current.items[limit] ? current.items[limit] : limit_info(limit)->default_value;
}

static void resize(struct session_usage *usage, struct charge *charge, size_t size)
{
    if (size == charge->size)
        return;
    size_t *used = table_get(&usage->by_session, TABLE_KEY(charge->session));
    if (!used) {
        used = NEW(size_t);
        table_put(&usage->by_session, TABLE_KEY(charge->session), used);
    }
    *used = *used - charge->size + size;
    usage->total = usage->total - charge->size + size;
    charge->size = size;
    if (*used == 0)
        mem_free(table_remove(&usage->by_session, TABLE_KEY(charge->session)));
}

void usage_set(struct session_usage *usage, struct charge *charge, uint64_t session, size_t size)
{
    if (charge->session != session)
        resize(usage, charge, 0);
    charge->session = session;
    resize(usage, charge, size);
}

size_t usage_of(const struct session_usage *usage, uint64_t session)
{
    const size_t *used = table_get(&usage->by_session, TABLE_KEY(session));
    return used ? *used : 0;
}

/* For the channel, the resolver and new listeners. */
#define SPARE_DESCRIPTORS 32

static size_t listener_count;

void descriptors_count_listener(bool is_opened)
{
    listener_count = is_opened ? listener_count + 1 : listener_count - 1;
}

size_t descriptors_left(void)
{
    /* The proxy cannot change its limit once it is confined. */
    static struct rlimit limit;
    size_t used = transport_count() + listener_count + SPARE_DESCRIPTORS;
    if (!limit.rlim_cur)
        getrlimit(RLIMIT_NOFILE, &limit);
    return limit.rlim_cur - MIN(limit.rlim_cur, used);
}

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
