/*
 * Shows the broker the start of a request's body, for an operator who must approve the request. The
 * filter holds those very bytes, so the body that is sent is the one that was shown.
 */
#pragma once

#include "proxy/filter/filter.h"

/* `id` is that of the request for authorization. `query` must outlive the filter. */
struct filter *filter_preview(struct filter *below, uint64_t id, struct span query,
                              bool is_upgrade);
/* Before the lease: reads and shows as much as has come. Returns PART_ERROR if the body is bad. */
struct part filter_preview_fill(struct filter *filter);
