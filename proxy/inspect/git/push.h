/* The commands at the start of a push, and the report that refuses them (gitprotocol-pack(5)). */
#pragma once

#include "ipc/message.h"

/* A zeroed struct is empty. Its subjects point into the bytes that it was read from. */
struct push {
    struct inspect_item *updates;
    size_t count;
    bool wants_report, wants_side_band;
};

/*
 * Moves `*offset` over whole packets, so that it can be called as bytes come. True once the command
 * list has ended, or a packet is malformed: either way it is time for push_read.
 */
bool push_has_commands(struct span bytes, size_t *offset);

/* Takes the command list and its flush. Gives NULL, or why it cannot be read without doubt. */
const char *push_read(struct push *push, struct span *bytes);

/* Adds the answer that refuses every update. There is one decision for each. */
void push_add_report(struct buf *out, const struct push *push,
                     const struct inspect_result *results);
