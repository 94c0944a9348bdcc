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

bool entries_find(struct span entries, struct span name, struct span *value)
{
    for (struct store_entry entry; entries_take(&entries, &entry);) {
        *value = entry.value;
        if (span_equal(entry.name, name))
            return true;
    }
    return false;
}

void entries_list(struct buf *out, struct span entries)
{
    for (struct store_entry entry; entries_take(&entries, &entry);)
        buf_printf(out, "%.*s\n", SPAN_ARGS(entry.name));
}

static struct span effect_of(const struct span *before, struct span after)
{
    if (span_equal(before ? *before : SPAN(""), after))
        return ENTRY_UNCHANGED;
    if (!before)
        return ENTRY_ADDED;
    return after.len ? ENTRY_REPLACED : ENTRY_REMOVED;
}

void entries_compare(struct buf *out, struct span entries, struct span changes)
{
    struct table values = {0};
    for (struct store_entry entry; entries_take(&entries, &entry);) {
        struct span *value = NEW(struct span);
        *value = entry.value;
        table_put(&values, entry.name, value);
    }
    for (struct store_entry entry; entries_take(&changes, &entry);) {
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

void entries_merge(struct buf *out, struct span entries, struct span changes)
{
    AUTO_FREE struct ranked_entry *all = NULL;
    size_t count = 0;

    for (struct store_entry entry;
         entries_take(&entries, &entry) || entries_take(&changes, &entry);) {
        struct ranked_entry ranked = {entry, count};
        *APPEND(all, count) = ranked;
    }
    if (count)
        qsort(all, count, sizeof *all, compare);
    for (size_t i = 0; i < count; i++) {
        bool is_last = i + 1 == count || !span_equal(all[i].entry.name, all[i + 1].entry.name);
        if (is_last && all[i].entry.value.len)
            entries_add(out, all[i].entry);
    }
}
