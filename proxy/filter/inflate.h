/*
 * Filters that undo gzip and deflate for good, for inspectors that edit a body or must forward the
 * very bytes that they checked. Any other content coding is an error.
 */
#pragma once

#include "proxy/filter/filter.h"

struct filter *filter_inflate_response(struct filter *below);
/* Changes the request's head at once. */
struct filter *filter_inflate_request(struct filter *below, struct head *request);
