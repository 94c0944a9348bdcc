#include "proxy/filter/filter.h"

static struct part read_part(struct filter *filter)
{
    struct part part = filter_read(filter->below);
    if (part.kind == PART_HEAD && part.head->status == 407)
        return filter_reject(part, REFUSAL_UPSTREAM_FAILED,
                             "the proxy of network.via answered 407; check its user and password");
    return part;
}

static void free_filter(struct filter *filter)
{
    mem_free(filter);
}

struct filter *filter_via(struct filter *below)
{
    struct filter *self = NEW(struct filter);
    *self = (struct filter){below, read_part, free_filter};
    return self;
}
