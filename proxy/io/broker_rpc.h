/* The proxy's end of the channel: it numbers questions, and brings each answer to its asker. */
#pragma once

#include "ipc/channel.h"

/* Lives inside whatever asks, which withdraws it before it is freed. */
struct pending_rpc {
    uint64_t id; /* 0 when it is not open */
    /* Copies what it needs from the answer, and wakes its task. */
    void (*on_answer)(struct pending_rpc *, const struct message *answer);
};

/* `on_order` gets every message that is not an answer. */
void rpc_start(int fd, bool (*on_order)(const struct message *, struct error *));
bool rpc_is_connected(void);
/* False while the broker has much of what was sent still to read. */
bool rpc_has_room(void);

/* Gives a question its id. It hears every message with that id until it is withdrawn. */
uint64_t rpc_begin(struct pending_rpc *question);
void rpc_end(struct pending_rpc *question);
/* An id for a question whose answer nobody waits for. */
uint64_t rpc_unused_id(void);

void rpc_send(const struct message *message);
/* For news that nothing waits for. While questions are open, it may go with the next of them. */
void rpc_send_batched(const struct message *message);
void rpc_flush(void);
