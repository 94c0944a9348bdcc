#include "sandbox/files/path_set.h"

#include <stdlib.h>

#include "sandbox/files/path.h"

void path_table_free(struct table *table)
{
    table_free(table, NULL);
}

bool path_is_within_any(const char *path, const struct strlist *directories)
{
    for (size_t i = 0; i < directories->count; i++) {
        if (path_is_within(path, directories->items[i]))
            return true;
    }
    return false;
}

void *path_find_nearest(const struct table *table, struct span path)
{
    void *found = table_get(table, path);
    for (const char *slash; !found && (slash = memrchr(path.ptr, '/', path.len));) {
        path.len = (size_t)(slash - path.ptr);
        found = table_get(table, path);
    }
    return found;
}

static int compare_strings(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void path_list_sort(struct strlist *list)
{
    if (list->count)
        qsort(list->items, list->count, sizeof list->items[0], compare_strings);
}

void path_list_format(struct buf *out, const struct strlist *names, size_t limit, size_t shown)
{
    if (names->count <= limit)
        shown = names->count;
    for (size_t i = 0; i < shown; i++)
        buf_printf(out, "%s%s", i ? ", " : "", names->items[i]);
    if (shown < names->count)
        buf_printf(out, " and %zu more", names->count - shown);
}
