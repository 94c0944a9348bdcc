/*
 * One request and its response, from the validated head to the report for the audit log. An
 * exchange works on two streams, and knows no socket and no wire syntax.
 */
#pragma once

#include "common/table.h"
#include "proxy/codec/request.h"
#include "proxy/scrub/scrub_set.h"
#include "proxy/upstream/pool.h"

/* The objects that all exchanges use. It outlives them. */
struct exchange_context {
    struct pool *pool;
    struct scrub_set *scrub_set;
    struct table *mcp_streams;
};

/*
 * Takes the stream, the request's head and the contents of `failure`, and frees itself when it is
 * done. A request that has failed validation is recorded and refused.
 */
void exchange_start(const struct exchange_context *context, struct stream *client,
                    const struct request *request, struct failure *failure);
