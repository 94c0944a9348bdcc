#include "sandbox/files/path.h"

#include <stdlib.h>

#include "common/buf.h"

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
