/* The tools that a server's JSON-RPC message lists: the items of `result.tools`, in a batch too. */
#pragma once

#include "ipc/message.h"

/* A zeroed struct is empty. It points into the text that it was read from. */
struct tool_list {
    struct inspect_item *tools; /* the name is empty for a tool whose own is missing or not plain */
    size_t count;
    struct span *arrays; /* each `tools` array that is not empty */
    size_t array_count;
    struct buf names;
};

/* Fails if the text may list tools but cannot be read. Any other text lists none. */
MUST_USE bool tool_list_read(struct tool_list *list, struct span text, struct error *err);
/* Adds the text, without the tools that are refused. There is one result for each tool. */
void tool_list_add_allowed(struct buf *out, const struct tool_list *list, struct span text,
                           const struct inspect_result *results);
void tool_list_free(struct tool_list *list);
