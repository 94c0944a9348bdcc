#include "sandbox/verify/walk.h"

#include <dirent.h>

#include "common/strlist.h"
#include "sandbox/files/path.h"
#include "sandbox/files/tree.h"

static bool is_the_kernels(const char *path)
{
    return strcmp(path, "/proc") == 0 || strcmp(path, "/sys") == 0;
}

static void add_entries(struct strlist *queue, const char *directory)
{
    AUTO_DIR DIR *entries = opendir(directory);
    for (const struct dirent *entry; entries && (entry = readdir(entries));) {
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            strlist_take(queue, path_join(directory, entry->d_name));
    }
}

bool walk_tree(const char *root, walk_visitor *visit, void *context)
{
    AUTO_STRLIST struct strlist queue = {0};
    STRLIST_ADD(&queue, root);
    for (size_t next = 0; next < queue.count; next++) {
        AUTO_FREE char *path = TAKE(queue.items[next]);
        struct stat status;
        REQUIRE(queue.count <= WALK_ENTRIES_MAX);
        if (!is_the_kernels(path) && lstat(path, &status) == 0 && visit(context, path, &status) &&
            S_ISDIR(status.st_mode))
            add_entries(&queue, path);
    }
    return true;
}
