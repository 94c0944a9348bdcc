/* The JSON-RPC messages that a client sends to an MCP server, and the errors that refuse them. */
#pragma once

#include "ipc/message.h"
#include "proxy/codec/head.h"

#define JSONRPC_BATCH_MAX 1000

enum jsonrpc_code {
    JSONRPC_INVALID_REQUEST = -32600,
    JSONRPC_HEADER_MISMATCH = -32020, /* MCP's own */
    JSONRPC_REFUSED = -32010,
};

/* Its spans point into the body. */
struct jsonrpc_message {
    struct span id; /* as JSON; empty if no answer is expected */
    struct buf method;
    bool is_call; /* its method is tools/call */
    struct buf tool;
    struct span params;
};

/* A zeroed struct is empty. */
struct jsonrpc_batch {
    struct jsonrpc_message *messages;
    size_t count;
    bool is_array;
};

/* P7: each fails if a server could read the request differently. An empty body has no message. */
MUST_USE bool jsonrpc_check_type(const struct head *head, struct error *err);
MUST_USE bool jsonrpc_read(struct jsonrpc_batch *batch, struct span body, struct error *err);
/* The headers Mcp-Method and Mcp-Name repeat the body, and a server or router may act on either. */
MUST_USE bool jsonrpc_check_mirrors(const struct jsonrpc_batch *batch, const struct head *head,
                                    struct error *err);

void jsonrpc_free(struct jsonrpc_batch *batch);

/* Adds an error response. An empty `id` is null. */
void jsonrpc_add_error(struct buf *out, struct span id, enum jsonrpc_code code,
                       const struct inspect_result *result, const char *request_id);
