/* The tools that a server's JSON-RPC message lists: the items of `result.tools`, in a batch too. */
#pragma once

#include "ipc/message.h"

/* A zeroed struct is empty. It points into the text that it was read from. */
struct listing {
    struct inspect_item *tools; /* one that has no plain name has an empty one */
    size_t count;
    struct span *arrays;
    size_t array_count;
    struct buf names;
};

/* Gives NULL, or why the text may list tools and cannot be read. Other text lists none. */
const char *listing_read(struct listing *listing, struct span text);
/* Adds the text, without the tools that are refused. There is one decision for each tool. */
void listing_add_allowed(struct buf *out, const struct listing *listing, struct span text,
                         const struct inspect_result *results);
void listing_free(struct listing *listing);
