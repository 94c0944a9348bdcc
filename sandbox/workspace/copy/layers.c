#include "sandbox/workspace/copy/layers.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "sandbox/files/tree.h"
#include "sandbox/util/path.h"

/* Leaves room for one more name, so that every path that is listed can be opened. */
#define DIRECTORY_PATH_MAX (PATH_MAX - NAME_MAX - 2)

#define OPAQUE "user.overlay.opaque"
/* overlayfs lists the whiteouts in a directory that merges with no other, unless it has this. */
#define ORIGIN "user.overlay.origin"

/* A name in a directory, and the layer that has it. The host's come after every layer's. */
struct entry {
    char *name;
    size_t layer;
};

static int compare_entries(const void *a, const void *b)
{
    const struct entry *left = a;
    const struct entry *right = b;
    int order = strcmp(left->name, right->name);
    return order ? order : (left->layer > right->layer) - (left->layer < right->layer);
}

/* Only the kernel can have set this: an agent's attributes of that name are stored escaped. */
static bool is_opaque(const char *directory)
{
    char value = 0;
    return lgetxattr(directory, OPAQUE, &value, 1) == 1 && value == 'y';
}

/*
 * `paths` is where each layer has this name, newest first. The first says what the copy has. If it
 * is a directory, it merges with those below it up to an opaque one, and `merged` gets them.
 */
static bool merge_layers(struct change *change, const struct strlist *paths, const char *upper,
                         struct strlist *merged, struct error *err)
{
    for (size_t i = 0; i < paths->count; i++) {
        struct stat status;
        if (!tree_make_readable(paths->items[i], &status))
            return FAIL_ERRNO(err, "cannot read %s", paths->items[i]);
        bool is_upper = path_is_within(paths->items[i], upper);
        change->is_in_upper |= is_upper;
        if (i == 0 && S_ISCHR(status.st_mode) && status.st_rdev == 0) {
            change->is_whiteout = true;
        } else if (i == 0) {
            change->copy = version_from(&status);
            change->source = mem_strdup(paths->items[i]);
        }
        if (S_ISDIR(status.st_mode))
            STRLIST_ADD(merged, paths->items[i]);
        if (!S_ISDIR(status.st_mode) || (change->relative[0] && is_opaque(paths->items[i]))) {
            change->is_opaque = true;
            change->is_opaque_in_upper |= is_upper;
            break;
        }
    }
    return true;
}

static bool is_special(const struct version *version)
{
    return version->mode && !S_ISDIR(version->mode) && !version_has_contents(version);
}

static bool is_too_deep(const char *path, const struct version *version)
{
    return S_ISDIR(version->mode) && strlen(path) > DIRECTORY_PATH_MAX;
}

struct entries {
    struct entry *items;
    size_t count;
};

static void free_entries(struct entries *entries)
{
    for (size_t i = 0; i < entries->count; i++)
        mem_free(entries->items[i].name);
    mem_free(entries->items);
}

static bool add_entries(struct entries *entries, const char *directory, size_t layer)
{
    AUTO_STRLIST struct strlist names = {0};
    REQUIRE(tree_list_at(directory, &names));
    for (size_t i = 0; i < names.count; i++)
        *APPEND(entries->items, entries->count) = (struct entry){TAKE(names.items[i]), layer};
    return true;
}

/* NOLINTNEXTLINE(misc-no-recursion): PATH_MAX bounds it. */
static bool scan(struct change_list *list, size_t parent, char *path, size_t root_length,
                 const char *upper, const struct strlist *layers, struct error *err)
{
    AUTO(free_entries) struct entries entries = {0};
    AUTO_STRLIST struct strlist merged = {0};
    size_t index = list->count;
    struct change *change = APPEND(list->items, list->count);

    change->path = path;
    change->relative = path + MIN(root_length + 1, strlen(path));
    change->parent = parent;
    change->is_opaque = list->items[parent].is_opaque;
    change->is_in_upper = change->is_opaque_in_upper = list->items[parent].is_opaque_in_upper;
    change->host = version_at(path);
    TRY(merge_layers(change, layers, upper, &merged, err));
    change->is_dropped = is_special(&change->host) || is_special(&change->copy) ||
                         is_too_deep(path, &change->host) || is_too_deep(path, &change->copy) ||
                         is_too_deep(change->source, &change->copy);
    /* A directory of the user's that cannot be listed cannot be removed either. */
    if (!change->is_dropped && change->is_opaque && S_ISDIR(change->host.mode))
        change->is_dropped = !add_entries(&entries, path, merged.count);
    if (change->is_dropped)
        return true;

    for (size_t i = 0; i < merged.count; i++) {
        if (!add_entries(&entries, merged.items[i], i))
            return FAIL_ERRNO(err, "cannot read %s", merged.items[i]);
    }
    if (entries.count)
        qsort(entries.items, entries.count, sizeof entries.items[0], compare_entries);
    for (size_t i = 0; i < entries.count;) {
        const char *name = entries.items[i].name;
        AUTO_STRLIST struct strlist below = {0};
        for (; i < entries.count && strcmp(entries.items[i].name, name) == 0; i++) {
            if (entries.items[i].layer < merged.count)
                strlist_take(&below, tree_join(merged.items[entries.items[i].layer], name));
        }
        TRY(scan(list, index, tree_join(path, name), root_length, upper, &below, err));
    }
    return true;
}

bool layers_scan_from(const struct copy *copy, size_t first, struct change_list *list,
                      struct error *err)
{
    for (size_t root = 0; root < copy->roots.count; root++) {
        AUTO_FREE char *upper = copy_layer_path(copy, 0, root);
        AUTO_STRLIST struct strlist layers = {0};
        const char *top = copy->roots.items[root];

        for (size_t layer = first; layer < copy->layers.count; layer++) {
            AUTO_FREE char *path = copy_layer_path(copy, layer, root);
            if (layer == 0 || access(path, F_OK) == 0 || errno != ENOENT)
                STRLIST_ADD(&layers, path);
        }
        TRY(scan(list, list->count, mem_strdup(top), strlen(top), upper, &layers, err));
    }
    return true;
}

bool layers_scan(const struct copy *copy, struct change_list *list, struct error *err)
{
    return layers_scan_from(copy, 0, list, err);
}

void change_list_free(struct change_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        mem_free(list->items[i].path);
        mem_free(list->items[i].source);
    }
    mem_free(list->items);
    *list = (struct change_list){0};
}

/* NOLINTNEXTLINE(misc-no-recursion): PATH_MAX bounds it. */
static bool merge_entry(const char *upper, const char *lower)
{
    struct stat top, below;
    struct error ignored;

    REQUIRE(tree_make_readable(upper, &top));
    bool has_below = lstat(lower, &below) == 0;
    REQUIRE(has_below || errno == ENOENT);
    if (!S_ISDIR(top.st_mode))
        return tree_remove(AT_FDCWD, lower, &ignored) && rename(upper, lower) == 0;
    if (has_below && S_ISDIR(below.st_mode) && !is_opaque(upper))
        return layers_merge(upper, lower) && rmdir(upper) == 0;

    /* Only a writable directory can be moved. What it replaces may have hidden deeper layers. */
    bool is_moved = chmod(upper, top.st_mode | S_IWUSR) == 0 &&
                    (!has_below || lsetxattr(upper, OPAQUE, "y", 1, 0) == 0) &&
                    tree_remove(AT_FDCWD, lower, &ignored) && rename(upper, lower) == 0;
    return chmod(is_moved ? lower : upper, top.st_mode) == 0 && is_moved;
}

/* NOLINTNEXTLINE(misc-no-recursion): PATH_MAX bounds it. */
bool layers_merge(const char *upper, const char *lower)
{
    AUTO_STRLIST struct strlist names = {0};
    struct stat top;

    REQUIRE(tree_make_readable(upper, &top) && tree_list_at(upper, &names) &&
            (mkdir(lower, S_IRWXU) == 0 || errno == EEXIST) && chmod(lower, S_IRWXU) == 0 &&
            lsetxattr(lower, ORIGIN, "", 0, 0) == 0 && chmod(upper, top.st_mode | S_IWUSR) == 0);
    bool is_merged = true;
    for (size_t i = 0; is_merged && i < names.count; i++) {
        AUTO_FREE char *from = tree_join(upper, names.items[i]);
        AUTO_FREE char *to = tree_join(lower, names.items[i]);
        is_merged = merge_entry(from, to);
    }
    return chmod(upper, top.st_mode) == 0 && chmod(lower, top.st_mode) == 0 &&
           utimensat(AT_FDCWD, lower, (struct timespec[]){top.st_atim, top.st_mtim}, 0) == 0 &&
           is_merged;
}
