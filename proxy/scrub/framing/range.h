/*
 * A secret that a range cuts in two would not be found in either half. So the upstream is asked for
 * a margin on both sides, the checks below see all of it, and the margins are cut off here.
 */
#pragma once

#include "proxy/scrub/framing/compressed.h"

/*
 * Widens the request's Range, and narrows the response again. Gives `below` if there is none. For a
 * body that `compressed` must decode, it has the request sent again for a range from the start.
 */
struct filter *filter_range(struct filter *below, struct head *request,
                            struct compressed *compressed);

struct content_range {
    uint64_t first, last;
    uint64_t size;         /* last + 1 if it is not known */
    struct span size_text; /* "*" if it is not known */
};

MUST_USE bool range_read_content(const struct head *response, struct content_range *range);

static inline bool range_is_whole(const struct content_range *range)
{
    return range->first == 0 && range->last + 1 == range->size;
}
