#include "proxy/io/descriptors.h"

#include <sys/resource.h>

#include "proxy/io/transport.h"

/* For the channel, the resolver and new doors. */
#define SPARE_DESCRIPTORS 32

static size_t door_count;

void descriptors_note_door(bool is_opened)
{
    door_count = is_opened ? door_count + 1 : door_count - 1;
}

size_t descriptors_left(void)
{
    /* The proxy cannot change its limit once it is confined. */
    static struct rlimit limit;
    size_t used = transport_count() + door_count + SPARE_DESCRIPTORS;
    if (!limit.rlim_cur)
        getrlimit(RLIMIT_NOFILE, &limit);
    return limit.rlim_cur - MIN(limit.rlim_cur, used);
}
