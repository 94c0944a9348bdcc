#include "broker/secrets/store/entries.h"

#include <stdlib.h>

#include "common/error.h"
#include "common/table.h"

void entries_add(struct buf *out, struct store_entry entry)
{
    buf_printf(out, "%.*s %zu\n", SPAN_ARGS(entry.name), entry.value.len);
    buf_add(out, entry.value);
}

bool entries_take(struct span *rest, struct store_entry *entry)
{
    struct span cursor = *rest;
    uint64_t length;

    entry->name = span_take_until(&cursor, ' ');
    struct span number = span_take_until(&cursor, '\n');
    REQUIRE(span_to_number(number, cursor.len, &length));
    entry->value = span_take(&cursor, length);
    *rest = cursor;
    return true;
}

struct secret *entries_of(const char *name, const struct secret *value)
{
    AUTO_BUF struct buf list = {0};
    entries_add(&list, (struct store_entry){span_of(name), secret_reveal(value)});
    return secret_new_unlocked(buf_span(&list));
}

static bool find(const struct secret *entries, struct span name, struct store_entry *entry)
{
    for (struct span rest = secret_reveal(entries); entries_take(&rest, entry);) {
        if (span_equal(entry->name, name))
            return true;
    }
    return false;
}

struct secret *entries_get(const struct secret *entries, const char *name)
{
    struct store_entry entry;
    return find(entries, span_of(name), &entry) ? secret_new_unlocked(entry.value) : NULL;
}

void entries_list(struct buf *out, const struct secret *entries)
{
    struct span rest = secret_reveal(entries);
    for (struct store_entry entry; entries_take(&rest, &entry);)
        buf_printf(out, "%.*s\n", SPAN_ARGS(entry.name));
}

bool entries_match(const struct secret *entries, const struct secret *expected)
{
    struct span rest = secret_reveal(expected);
    for (struct store_entry wanted, entry; entries_take(&rest, &wanted);)
        REQUIRE(find(entries, wanted.name, &entry) ? span_equal(entry.value, wanted.value)
                                                   : !wanted.value.len);
    return true;
}

static struct span effect_of(const struct span *before, struct span after)
{
    if (span_equal(before ? *before : SPAN(""), after))
        return ENTRY_UNCHANGED;
    if (!before)
        return ENTRY_ADDED;
    return after.len ? ENTRY_REPLACED : ENTRY_REMOVED;
}

void entries_compare(struct buf *out, const struct secret *entries, const struct secret *changes)
{
    struct span old = secret_reveal(entries), new = secret_reveal(changes);
    struct table values = {0};
    for (struct store_entry entry; entries_take(&old, &entry);) {
        struct span *value = NEW(struct span);
        *value = entry.value;
        table_put(&values, entry.name, value);
    }
    for (struct store_entry entry; entries_take(&new, &entry);) {
        entry.value = effect_of(table_get(&values, entry.name), entry.value);
        entries_add(out, entry);
    }
    table_free(&values, mem_free);
}

struct ranked_entry {
    struct store_entry entry;
    size_t rank; /* of entries with one name, the one with the highest rank wins */
};

static int compare(const void *first, const void *second)
{
    const struct ranked_entry *a = first, *b = second;
    struct span x = a->entry.name, y = b->entry.name;
    return memcmp(x.ptr, y.ptr, MIN(x.len, y.len))
        ?: (x.len > y.len) - (x.len < y.len)
        ?: (a->rank > b->rank) - (a->rank < b->rank);
}

struct secret *entries_merge(const struct secret *entries, const struct secret *changes)
{
    struct span old = secret_reveal(entries), new = secret_reveal(changes);
    AUTO_BUF struct buf merged = {0};
    AUTO_FREE struct ranked_entry *all = NULL;
    size_t count = 0;

    for (struct store_entry entry; entries_take(&old, &entry) || entries_take(&new, &entry);) {
        struct ranked_entry ranked = {entry, count};
        *APPEND(all, count) = ranked;
    }
    if (count)
        qsort(all, count, sizeof *all, compare);
    for (size_t i = 0; i < count; i++) {
        bool is_last = i + 1 == count || !span_equal(all[i].entry.name, all[i + 1].entry.name);
        if (is_last && all[i].entry.value.len)
            entries_add(&merged, all[i].entry);
    }
    return secret_new_unlocked(buf_span(&merged));
}
