#include "sandbox/files/path.h"

#include <stdlib.h>

#include "common/writable.h"

bool path_is_within(const char *path, const char *directory)
{
    size_t length = strcmp(directory, "/") == 0 ? 0 : strlen(directory);
    return strncmp(path, directory, length) == 0 && (path[length] == '/' || !path[length]);
}

char *path_parent(const char *path)
{
    const char *slash = strrchr(path, '/');
    return span_dup(slash && slash != path ? span_make(path, (size_t)(slash - path)) : SPAN("/"));
}

char *path_join(const char *directory, const char *name)
{
    if (name[0] == '/')
        return mem_strdup(name);
    return mem_format("%s/%s", strcmp(directory, "/") == 0 ? "" : directory, name);
}

char *path_relative(const char *directory, const char *path)
{
    AUTO_BUF struct buf out = {0};
    AUTO_FREE char *above = mem_strdup(directory);

    for (; strchr(above, '/') && !path_is_within(path, above); *strrchr(above, '/') = '\0')
        buf_add_text(&out, "../");
    if (strlen(above) <= 1)
        return mem_strdup(path);
    if (path[strlen(above)])
        return mem_format("%s%s", buf_text(&out), path + strlen(above) + 1);
    return buf_len(&out) ? span_dup(span_head(buf_span(&out), buf_len(&out) - 1)) : mem_strdup(".");
}

const char *path_for_programs(void)
{
    return getenv("PATH") ?: "/usr/local/bin:/usr/bin:/bin";
}

void path_table_free(struct table *table)
{
    table_free(table, NULL);
}

bool path_is_within_any(const char *path, const struct strlist *directories)
{
    return writable_root_of(directories, path) != NULL;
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

const char *path_below(const char *directory, const char *path)
{
    size_t length = strlen(directory);
    return path_is_within(path, directory) && path[length] == '/' ? path + length + 1 : path;
}

void path_step(char **path, struct span name)
{
    if (!name.len || span_equal(name, SPAN(".")))
        return;
    AUTO_FREE char *old = *path;
    *path = span_equal(name, SPAN(".."))
                ? path_parent(old)
                : mem_format("%s/%.*s", old[1] ? old : "", SPAN_ARGS(name));
}

static bool is_plain_character(char c)
{
    return ascii_is_alnum(c) || strchr("/._-", c);
}

bool path_is_plain(const char *text)
{
    return span_all(span_of(text), is_plain_character);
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
