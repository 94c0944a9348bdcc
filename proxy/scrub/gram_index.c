#include "proxy/scrub/gram_index.h"

#include "common/random.h"
#include "common/table.h"

#define BUCKET_BITS_LEAST 10
#define GRAMS_PER_BUCKET 6
#define PATTERN_BITS 4
#define PAIR (2 * sizeof(uint64_t))

/* Strings that have the same gram at the same offset, as keys of one service do, share an entry. */
struct gram {
    uint32_t hash, offset;
    uint32_t uses;
    uint32_t next;
};

/* For each hash, the bits that it sets in its word of the Bloom filter. They are not secret. */
static uint64_t patterns[1024];

static void make_patterns(void)
{
    uint64_t state = 1;
    for (size_t i = 0; i < COUNT_OF(patterns); i++) {
        while (__builtin_popcountll(patterns[i]) < PATTERN_BITS) {
            state = state * UINT64_C(6364136223846793005) + 1;
            patterns[i] |= UINT64_C(1) << (state >> 58);
        }
    }
}

static inline uint64_t pattern_of(uint32_t hash)
{
    return patterns[hash % COUNT_OF(patterns)];
}

/* Multiplies the `width` bytes at each of two places, each masked with its own key. */
static inline uint64_t mix(const uint64_t keys[2], const char *first, const char *second,
                           size_t width)
{
    uint64_t a = 0, b = 0;
    memcpy(&a, first, width);
    memcpy(&b, second, width);
    return hash_fold(a ^ keys[0], b ^ keys[1]);
}

/* Hashes 16 bytes at a time. The last 16 overlap earlier ones, so nothing past the gram is read. */
static inline uint32_t hash_of(const uint64_t *keys, const char *gram, size_t size)
{
    const char *end = gram + size;
    uint64_t sum = 0;
    if (size < 4)
        return mix(keys, gram, end - 2, 2) >> 32;
    if (size < 8)
        return mix(keys, gram, end - 4, 4) >> 32;
    for (; end - gram > (ptrdiff_t)PAIR; gram += PAIR, keys += 2)
        sum += mix(keys, gram, gram + 8, 8);
    return (sum + mix(keys, end - MIN(size, PAIR), end - 8, 8)) >> 32;
}

static inline size_t stride_of(const struct gram_index *index)
{
    return index->window - index->gram_size + 1;
}

void gram_index_init(struct gram_index *index, size_t window, size_t capacity)
{
    if (!patterns[0])
        make_patterns();
    *index = (struct gram_index){.window = window, .capacity = capacity};
    index->gram_size = window / 2 + 1;
    random_bytes(index->keys, sizeof index->keys);

    size_t most = capacity * stride_of(index);
    unsigned bits = BUCKET_BITS_LEAST;
    while ((size_t)GRAMS_PER_BUCKET << bits < most)
        bits++;
    index->shift = 32 - bits;
    index->bloom = mem_array((size_t)1 << bits, sizeof *index->bloom);
    index->buckets = mem_array((size_t)1 << bits, sizeof *index->buckets);
    index->entries = mem_array(most + 1, sizeof *index->entries);
}

void gram_index_free(struct gram_index *index)
{
    mem_free(index->bloom);
    mem_free(index->buckets);
    mem_free(index->entries);
    *index = (struct gram_index){0};
}

/* The link that leads to an entry, or else the empty one at the end of its chain. */
static uint32_t *link_to(struct gram_index *index, uint32_t hash, uint32_t offset)
{
    uint32_t *link = &index->buckets[hash >> index->shift];
    while (*link && (index->entries[*link].hash != hash || index->entries[*link].offset != offset))
        link = &index->entries[*link].next;
    return link;
}

void gram_index_add(struct gram_index *index, struct span string)
{
    for (uint32_t offset = 0; offset < stride_of(index); offset++) {
        uint32_t hash = hash_of(index->keys, string.ptr + offset, index->gram_size);
        uint32_t *link = link_to(index, hash, offset);
        if (!*link) {
            *link = index->first_free ? index->first_free : ++index->last_used;
            index->first_free = index->entries[*link].next;
            index->entries[*link] = (struct gram){hash, offset};
            index->bloom[hash >> index->shift] |= pattern_of(hash);
        }
        index->entries[*link].uses++;
    }
}

void gram_index_remove(struct gram_index *index, struct span string)
{
    for (uint32_t offset = 0; offset < stride_of(index); offset++) {
        uint32_t hash = hash_of(index->keys, string.ptr + offset, index->gram_size);
        uint32_t *link = link_to(index, hash, offset);
        uint32_t number = *link;
        if (--index->entries[number].uses)
            continue;
        *link = index->entries[number].next;
        index->entries[number] = (struct gram){.next = index->first_free};
        index->first_free = number;

        /* Other grams may have set the same bits, so the word is rebuilt from those that remain. */
        size_t bucket = hash >> index->shift;
        index->bloom[bucket] = 0;
        for (number = index->buckets[bucket]; number; number = index->entries[number].next)
            index->bloom[bucket] |= pattern_of(index->entries[number].hash);
    }
}

static inline bool may_hold(const struct gram_index *index, uint32_t hash)
{
    return !(pattern_of(hash) & ~index->bloom[hash >> index->shift]);
}

void gram_index_look_up(const struct gram_index *index, const char *gram, size_t at,
                        gram_visit_fn *visit, void *context)
{
    uint32_t hash = hash_of(index->keys, gram, index->gram_size);
    if (!may_hold(index, hash))
        return;
    for (uint32_t number = index->buckets[hash >> index->shift]; number;) {
        const struct gram *entry = &index->entries[number];
        if (entry->hash == hash && entry->offset <= at)
            visit(context, at - entry->offset);
        number = entry->next;
    }
}

/* Steps over the grams that the index cannot hold. Nearly all of a search's time is spent here. */
static size_t skip(const struct gram_index *index, struct span text, size_t at)
{
    size_t size = index->gram_size, stride = stride_of(index);
    while (at + size <= text.len && !may_hold(index, hash_of(index->keys, text.ptr + at, size)))
        at += stride;
    return at;
}

void gram_index_find(const struct gram_index *index, struct span text, gram_visit_fn *visit,
                     void *context)
{
    size_t stride = stride_of(index);
    for (size_t at = stride - 1; (at = skip(index, text, at)) + index->gram_size <= text.len;
         at += stride)
        gram_index_look_up(index, text.ptr + at, at, visit, context);
}
