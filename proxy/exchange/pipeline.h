/* Which filters an exchange needs. This is the one place that knows them all. */
#pragma once

#include "proxy/inspect/inspector.h"

/* Each adds to a stack and returns its new top. The request must outlive the filters. */
struct filter *plan_request_filters(struct filter *below, struct inspection *inspection,
                                    const struct message_lease *lease);

/* Also changes the request's head, so that the response comes in a form that can be checked. */
struct filter *plan_response_filters(struct filter *below, struct inspection *inspection,
                                     const struct message_lease *lease,
                                     struct scrubbing *scrubbing);
