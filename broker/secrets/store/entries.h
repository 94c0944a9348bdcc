/*
 * Lists of entries, "NAME LENGTH\nVALUE" for each. The store's plaintext is such a list, in name
 * order, and so is a change to it. These functions are the only readers of either. A NULL list is
 * empty.
 */
#pragma once

#include "common/buf.h"
#include "common/secret.h"

/* A list of one entry. `value` may be NULL, for an empty one. */
ALLOCATES struct secret *entries_of(const char *name, const struct secret *value);
/* The value of an entry, or NULL. */
MUST_USE struct secret *entries_get(const struct secret *entries, const char *name);
/* Adds the names, with a line end after each. */
void entries_list(struct buf *out, const struct secret *entries);
/* Whether each of `expected` is in `entries`. An empty value expects no entry. */
bool entries_match(const struct secret *entries, const struct secret *expected);
/* `entries` changed by `changes`, which are in any order. An empty value removes its entry. */
ALLOCATES struct secret *entries_merge(const struct secret *entries, const struct secret *changes);

/* The effects of a change on an entry. */
#define ENTRY_ADDED SPAN("added")
#define ENTRY_REPLACED SPAN("replaced")
#define ENTRY_REMOVED SPAN("removed")
#define ENTRY_UNCHANGED SPAN("unchanged")

/* Adds an entry for each of `changes`, with one of the words above as its value. */
void entries_compare(struct buf *out, const struct secret *entries, const struct secret *changes);

/* The format itself, for a list of effects and for an import. */
struct store_entry {
    struct span name, value;
};

void entries_add(struct buf *out, struct store_entry entry);
/* False at the end. Malformed text stays in `rest`. */
bool entries_take(struct span *rest, struct store_entry *entry);
