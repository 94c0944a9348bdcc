/*
 * An inspector reads the bodies of one protocol, for MCP tool calls, git refs or patterns. It
 * decides nothing (P5). It reports the items that it finds to the broker, and passes no part of
 * them on until the broker has recorded them and answered (P6).
 *
 * To add one, define a `struct inspector` and give it a row in inspector.c.
 */
#pragma once

#include "common/table.h"
#include "proxy/codec/request.h"
#include "proxy/filter/filter.h"
#include "proxy/io/broker_rpc.h"

/* The parts of an exchange that its inspectors use. It outlives their filters. */
struct inspection {
    uint64_t exchange, session;
    struct task *task;
    struct request *request;
    struct failure *failure;
    struct table *mcp_streams; /* shared by all exchanges: see mcp/mcp_stream.h */
    bool is_held;              /* an item waits for the operator, and the broker limits that wait */
};

enum response_access {
    RESPONSE_IGNORED,
    RESPONSE_READ,
    RESPONSE_EDITED,
};

/*
 * Each function gets the inspector's settings from the lease, which last only for the call. The
 * first two return a new top for the stack of filters, or `below`.
 */
struct inspector {
    struct filter *(*request)(struct filter *below, struct inspection *, struct span settings);
    /* These two are NULL for an inspector that never reads responses. */
    struct filter *(*response)(struct filter *below, struct inspection *, struct span settings);
    enum response_access (*response_access)(const struct head *request, struct span settings);
};

/*
 * These two add the inspectors that a lease turns on to a stack of filters, and return its new top.
 * `configs` has an entry for each inspector.
 */
struct filter *inspect_request(struct filter *below, struct inspection *inspection,
                               const struct inspect_config *configs);
struct filter *inspect_response(struct filter *below, struct inspection *inspection,
                                const struct inspect_config *configs);

/* The most that any inspector will do with the response to `request`. */
enum response_access inspect_response_access(const struct head *request,
                                             const struct inspect_config *configs);

/*
 * For an inspector that parses a request's body. Adds a filter that undoes gzip and deflate for
 * good, so that the upstream gets the very bytes that were checked. P7: it fails the exchange for
 * any other coding, and for upgrades and tunnels.
 */
struct filter *inspection_plain_body(struct inspection *inspection, struct filter *below);

/*
 * Fails the exchange, and returns the part for the filter to return. To answer in the client's own
 * protocol, call failure_answer next.
 */
struct part inspection_refuse(struct inspection *inspection, enum refusal refusal,
                              struct span reason);

/* A report of items to the broker. Zero it first. It can be sent again once it is answered. */
struct inspect_rpc {
    struct pending_rpc pending;
    struct inspection *inspection;
    struct inspect_result *results; /* of the last answer, one for each item */
    size_t count;
    struct buf reasons; /* the bytes of the results' reasons */
};

/* False, with nothing sent, if the items are over the limits in ipc/message.h. */
MUST_USE bool inspect_rpc_send(struct inspect_rpc *rpc, struct inspection *inspection,
                               enum inspector_id inspector, struct inspect_item *items,
                               size_t count);

static inline bool inspect_rpc_is_waiting(const struct inspect_rpc *rpc)
{
    return rpc->pending.id != 0;
}

/* The first result that is a refusal, or NULL. */
const struct inspect_result *inspect_rpc_refusal(const struct inspect_rpc *rpc);
void inspect_rpc_free(struct inspect_rpc *rpc);
