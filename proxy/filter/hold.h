/*
 * For a filter that must see some or all of a body before any of its message goes on. It fills the
 * hold, looks at or changes `body`, and then releases it. A zeroed struct is an empty hold.
 */
#pragma once

#include "common/buf.h"
#include "proxy/filter/filter.h"

struct hold {
    struct part head; /* PART_NONE once it has been released */
    struct buf body;
    struct part end; /* PART_NONE until the body is whole */
    struct charge charge;
};

/*
 * True once the body is whole or more than `enough` bytes of it are held. Until then `*part` is
 * the part for the filter to return.
 */
bool hold_fill(struct hold *hold, struct filter *below, size_t enough, struct part *part);

static inline bool hold_is_whole(const struct hold *hold)
{
    return hold->end.kind == PART_END;
}

/* Returns the held message part by part, and then reads on from `below`. */
struct part hold_release(struct hold *hold, struct filter *below);
void hold_free(struct hold *hold);
