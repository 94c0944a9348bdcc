/* The store's plaintext: "NAME LENGTH\nVALUE" for each entry, in name order. */
#pragma once

#include "common/buf.h"

struct store_entry {
    struct span name, value;
};

void entries_add(struct buf *out, struct store_entry entry);
/* False at the end. Malformed text stays in `rest`. */
bool entries_take(struct span *rest, struct store_entry *entry);
bool entries_find(struct span entries, struct span name, struct span *value);

/* Adds `entries` changed by `changes`, which are in any order. An empty value removes its entry. */
void entries_merge(struct buf *out, struct span entries, struct span changes);

/* Adds the names, with a line end after each. */
void entries_list(struct buf *out, struct span entries);

/* The effects of a change on an entry. */
#define ENTRY_ADDED SPAN("added")
#define ENTRY_REPLACED SPAN("replaced")
#define ENTRY_REMOVED SPAN("removed")
#define ENTRY_UNCHANGED SPAN("unchanged")

/* Adds an entry for each of `changes`, with one of the words above as its value. */
void entries_compare(struct buf *out, struct span entries, struct span changes);
