/* The proxy's end of the channel to the broker. It matches each answer to its request by id. */
#pragma once

#include "ipc/channel.h"

/* A request that expects answers. It lives in its owner, which calls rpc_end before it is freed. */
struct pending_rpc {
    uint64_t id; /* 0 unless it is pending */
    /* The answer lasts only for the call: copy from it, and wake the owner's task. */
    void (*on_answer)(struct pending_rpc *, const struct message *answer);
};

/* Gets every message that is not an answer. Returning false ends the proxy. */
typedef bool rpc_command_fn(void *context, const struct message *, struct error *err);

void rpc_start(int fd, rpc_command_fn *on_command, void *context);
bool rpc_is_connected(void);
/* False while the broker has a backlog of messages to read. */
bool rpc_has_room(void);

/* Assigns an id. Every message with that id goes to `on_answer` until rpc_end. */
uint64_t rpc_begin(struct pending_rpc *rpc);
void rpc_end(struct pending_rpc *rpc);
/* An id for a request whose answer is ignored. */
uint64_t rpc_unused_id(void);

/* Both only queue the message. A batched one may wait a millisecond, to share a write. */
void rpc_send(const struct message *message);
void rpc_send_batched(const struct message *message);
void rpc_flush(void);
