#include "common/clock.h"

#include <time.h>

#define SECONDS_FORMAT "%Y-%m-%dT%H:%M:%S"
#define SECONDS_SIZE 32

static int64_t read_clock(clockid_t clock)
{
    struct timespec now = {0};
    clock_gettime(clock, &now);
    return now.tv_sec * CLOCK_SECOND + now.tv_nsec / 1000000;
}

int64_t clock_wall(void)
{
    return read_clock(CLOCK_REALTIME);
}

int64_t clock_steady(void)
{
    return read_clock(CLOCK_BOOTTIME);
}

void clock_format(struct buf *out, int64_t wall)
{
    wall = MAX(wall, 0);
    struct tm parts = {0};
    gmtime_r(&(time_t){wall / CLOCK_SECOND}, &parts);
    buf_commit(out, strftime(buf_reserve(out, SECONDS_SIZE), SECONDS_SIZE, SECONDS_FORMAT, &parts));
    int ms = (int)(wall % CLOCK_SECOND);
    char fraction[] = {'.', '0' + ms / 100, '0' + ms / 10 % 10, '0' + ms % 10, 'Z'};
    buf_add(out, span_make(fraction, sizeof fraction));
}

bool clock_parse(struct span text, int64_t *wall)
{
    AUTO_FREE char *seconds = span_dup(span_take_until(&text, '.'));
    struct tm parts = {0};
    const char *rest = strptime(seconds, SECONDS_FORMAT, &parts);
    uint64_t ms;

    if (!rest || *rest || !span_to_number(span_take(&text, 3), 999, &ms) ||
        !span_equal(text, SPAN("Z")))
        return false;
    *wall = timegm(&parts) * CLOCK_SECOND + (int64_t)ms;
    return true;
}
