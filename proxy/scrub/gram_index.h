/*
 * An index that says where in a text one of many strings may start. It holds every *gram*, a piece
 * of `gram_size` bytes, of the first `window` bytes of each string. Wherever a window stands in a
 * text, it covers a whole gram at one of every window - gram_size + 1 places, so a search looks up
 * only those places.
 *
 * P1: a gram is over half a window, and is looked up by a keyed hash of all its bytes. So a text
 * that holds less of a secret than a gram takes no longer to search than any other. The index keeps
 * 32 bits of each hash, and none of the bytes.
 */
#pragma once

#include "common/span.h"

#define GRAM_SIZE_MAX 64
#define GRAM_WINDOW_MAX (2 * GRAM_SIZE_MAX - 1)

/* Zeroed, it is empty. Callers may read the first three fields. */
struct gram_index {
    size_t window;
    size_t gram_size; /* every byte of a window is the first or the last of some gram */
    size_t capacity;  /* in strings */

    uint64_t keys[GRAM_SIZE_MAX / sizeof(uint64_t)];
    unsigned shift;    /* turns a hash into the number of its bucket */
    uint64_t *bloom;   /* a Bloom filter of one word for each bucket */
    uint32_t *buckets; /* chains of entries, which count from 1 */
    struct gram *entries;
    uint32_t last_used;  /* the highest entry that has ever been used */
    uint32_t first_free; /* starts a chain of the entries that are free again */
};

void gram_index_init(struct gram_index *index, size_t window, size_t capacity);
void gram_index_free(struct gram_index *index);

/* `string` is at least a window long. Removing it leaves no trace. */
void gram_index_add(struct gram_index *index, struct span string);
void gram_index_remove(struct gram_index *index, struct span string);

typedef void gram_visit_fn(void *context, size_t start);

/* Visits each place where a window stands in `text`, and a few other places. */
void gram_index_find(const struct gram_index *index, struct span text, gram_visit_fn *visit,
                     void *context);
/* Visits each start of a window that would put the `gram_size` bytes of `gram` at offset `at`. */
void gram_index_look_up(const struct gram_index *index, const char *gram, size_t at,
                        gram_visit_fn *visit, void *context);
