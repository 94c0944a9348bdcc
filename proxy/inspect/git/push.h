/* The commands at the start of a push, and the report that refuses them (gitprotocol-pack(5)). */
#pragma once

#include "ipc/message.h"

/* A zeroed struct is empty. The updates point into the bytes that it was read from. */
struct git_push {
    struct inspect_item *updates;
    size_t count;
    bool wants_report, wants_side_band;
};

/*
 * Moves `*offset` over whole packets, so that it can be called as bytes come. True once the command
 * list has ended, or a packet is malformed: either way it is time for git_push_read.
 */
bool git_push_has_commands(struct span bytes, size_t *offset);

/* Takes the command list and its flush. P7: it fails if servers could read the list differently. */
MUST_USE bool git_push_read(struct git_push *push, struct span *bytes, struct error *err);

/* Adds the answer that refuses every update. There is one result for each. */
void git_push_add_report(struct buf *out, const struct git_push *push,
                         const struct inspect_result *results);
