/*
 * A secret that a range cuts in two would not be found in either half (P1). So the upstream is
 * asked for a margin on both sides, the filters below check all of it, and this one cuts the
 * margins off.
 */
#pragma once

#include "proxy/scrub/framing/compressed.h"

/*
 * Widens the request's Range by more than `longest_match`, and narrows the response again. Returns
 * `below` if the request has no Range. If `compressed` must decode the body, the filter has the
 * request sent again for a range from the start.
 */
struct filter *filter_range(struct filter *below, struct head *request, size_t longest_match,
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
