/*
 * A hash table from bytes to pointers. It copies keys and does not own values. A zeroed struct is
 * an empty table. Agents choose some keys, so the hash is keyed at random in each process.
 */
#pragma once

#include "common/span.h"

struct table {
    struct table_entry **buckets;
    size_t bucket_count, count;
};

/* The step of a fast hash. With random keys in its inputs, nobody can choose what collides. */
static inline uint64_t hash_fold(uint64_t a, uint64_t b)
{
    unsigned __int128 product = (unsigned __int128)a * b;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* The key for a number or other plain variable. */
#define TABLE_KEY(variable) span_make(&(variable), sizeof(variable))

/* NULL if the key is absent. */
void *table_get(const struct table *table, struct span key);
/* `value` is not NULL. Both return the value that the key had, or NULL. */
void *table_put(struct table *table, struct span key, void *value);
void *table_remove(struct table *table, struct span key);

/*
 * Gives each value in no set order, then NULL. Start with a zeroed cursor. Between calls the value
 * just given may be removed; nothing else may change.
 */
struct table_cursor {
    size_t bucket;
    struct table_entry *next;
};
void *table_next(const struct table *table, struct table_cursor *cursor);

/* Calls `free_value`, unless it is NULL, on each value. */
void table_free(struct table *table, void (*free_value)(void *));
