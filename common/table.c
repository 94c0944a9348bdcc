#include "common/table.h"

#include "common/random.h"

struct table_entry {
    struct table_entry *next;
    void *value;
    uint64_t hash;
    size_t key_len;
    char key[];
};

static uint64_t hash_of(struct span key)
{
    static uint64_t seed[2];
    if (!seed[1]) {
        random_bytes(seed, sizeof seed);
        seed[1] |= 1;
    }
    uint64_t hash = hash_fold(seed[0] ^ key.len, seed[1]);
    uint64_t word;
    while (key.len >= sizeof word) {
        memcpy(&word, span_take(&key, sizeof word).ptr, sizeof word);
        hash = hash_fold(hash ^ word, seed[1]);
    }
    for (word = 0; key.len;)
        word = word << 8 | (unsigned char)key.ptr[--key.len];
    hash = hash_fold(hash ^ word, seed[1]);
    return hash_fold(hash ^ seed[0], UINT64_C(0x9e3779b97f4a7c15));
}

/* The link that points to the key's entry, or the empty link where it would go. */
static struct table_entry **find(const struct table *table, struct span key, uint64_t hash)
{
    struct table_entry **link = &table->buckets[hash & (table->bucket_count - 1)];
    while (*link &&
           ((*link)->hash != hash || !span_equal(key, span_make((*link)->key, (*link)->key_len))))
        link = &(*link)->next;
    return link;
}

static void grow(struct table *table)
{
    size_t count = MAX(2 * table->bucket_count, 8);
    struct table_entry **buckets = mem_array(count, sizeof(void *));
    for (size_t i = 0; i < table->bucket_count; i++) {
        while (table->buckets[i]) {
            struct table_entry *entry = table->buckets[i];
            table->buckets[i] = entry->next;
            entry->next = buckets[entry->hash & (count - 1)];
            buckets[entry->hash & (count - 1)] = entry;
        }
    }
    mem_free(table->buckets);
    table->buckets = buckets;
    table->bucket_count = count;
}

void *table_get(const struct table *table, struct span key)
{
    const struct table_entry *entry = table->count ? *find(table, key, hash_of(key)) : NULL;
    return entry ? entry->value : NULL;
}

void *table_put(struct table *table, struct span key, void *value)
{
    if (table->count >= table->bucket_count)
        grow(table);
    uint64_t hash = hash_of(key);
    struct table_entry **link = find(table, key, hash);
    if (!*link) {
        *link = mem_alloc(sizeof **link + key.len);
        (*link)->hash = hash;
        (*link)->key_len = key.len;
        if (key.len)
            memcpy((*link)->key, key.ptr, key.len);
        table->count++;
    }
    void *previous = (*link)->value;
    (*link)->value = value;
    return previous;
}

void *table_remove(struct table *table, struct span key)
{
    struct table_entry **link = table->count ? find(table, key, hash_of(key)) : NULL;
    if (!link || !*link)
        return NULL;
    struct table_entry *entry = *link;
    void *value = entry->value;
    *link = entry->next;
    mem_free(entry);
    table->count--;
    return value;
}

void *table_next(const struct table *table, struct table_cursor *cursor)
{
    while (!cursor->next && cursor->bucket < table->bucket_count)
        cursor->next = table->buckets[cursor->bucket++];
    const struct table_entry *entry = cursor->next;
    if (!entry)
        return NULL;
    cursor->next = entry->next;
    return entry->value;
}

void table_free(struct table *table, void (*free_value)(void *))
{
    for (size_t i = 0; i < table->bucket_count; i++) {
        while (table->buckets[i]) {
            struct table_entry *entry = table->buckets[i];
            table->buckets[i] = entry->next;
            if (free_value)
                free_value(entry->value);
            mem_free(entry);
        }
    }
    mem_free(table->buckets);
    *table = (struct table){0};
}
