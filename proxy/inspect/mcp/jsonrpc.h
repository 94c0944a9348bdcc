/* The JSON-RPC messages that a client sends to an MCP server, and the errors that refuse them. */
#pragma once

#include "ipc/message.h"
#include "proxy/codec/head.h"

#define RPC_BATCH_MAX 1000

enum rpc_code {
    RPC_INVALID_REQUEST = -32600,
    RPC_HEADER_MISMATCH = -32020, /* MCP's own */
    RPC_REFUSED = -32010,
};

/* Its spans point into the body. */
struct rpc_message {
    struct span id; /* as JSON; empty if no answer is expected */
    struct buf method;
    bool is_call; /* of a tool */
    struct buf tool;
    struct span params;
};

/* A zeroed struct is empty. */
struct rpc_batch {
    struct rpc_message *messages;
    size_t count;
    bool is_array;
};

/* Each of these gives NULL, or why there is doubt. An empty body holds no message. */
const char *rpc_check_type(const struct head *head);
const char *rpc_read(struct rpc_batch *batch, struct span body);
/* Mcp-Method and Mcp-Name mirror the body, and a server or its router may act on either. */
const char *rpc_check_mirrors(const struct rpc_batch *batch, const struct head *head);

void rpc_free(struct rpc_batch *batch);

/* Adds an error response. An empty `id` is null. */
void rpc_add_error(struct buf *out, struct span id, enum rpc_code code,
                   const struct inspect_result *decision, const char *request_id);
