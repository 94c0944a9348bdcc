#include "proxy/io/descriptors.h"

#include <sys/resource.h>

#include "proxy/io/transport.h"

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
