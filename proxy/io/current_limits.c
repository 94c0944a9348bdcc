#include "proxy/io/current_limits.h"

static struct limits current;

void current_limits_set(const struct limits *limits)
{
    current = *limits;
}

uint64_t current_limit(enum limit limit)
{
    return current.items[limit] ? current.items[limit] : limit_info(limit)->default_value;
}
