/* Runs the inspectors that a lease turns on. `configs` has an entry for each inspector. */
#pragma once

#include "proxy/inspect/inspector.h"

/* These two add to a stack of filters, and return its new top. */
struct filter *inspect_request(struct filter *below, struct inspection *inspection,
                               const struct inspect_config *configs);
struct filter *inspect_response(struct filter *below, struct inspection *inspection,
                                const struct inspect_config *configs);

/* The most that any inspector will do with the response to `request`. */
enum response_access inspect_response_access(const struct head *request,
                                             const struct inspect_config *configs);
