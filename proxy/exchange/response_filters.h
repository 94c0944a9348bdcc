/* The stack of filters that a response passes on its way to the client. */
#pragma once

#include "proxy/inspect/inspector.h"
#include "proxy/scrub/scrubber.h"

/*
 * Adds the filters that the lease asks for, and returns the new top of the stack. It also changes
 * the request's head, so that the response comes in a form that can be checked.
 */
struct filter *response_filters_add(struct filter *below, struct inspection *inspection,
                                    const struct message_lease *lease, struct scrubbing *scrubbing);
