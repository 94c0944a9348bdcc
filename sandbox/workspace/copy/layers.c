#include "sandbox/workspace/copy/layers.h"

#include <stdlib.h>

#include "sandbox/files/path.h"
#include "sandbox/files/tree.h"

/* Leaves room for one more name, so that every path that is listed can be opened. */
#define DIRECTORY_PATH_MAX (PATH_MAX - NAME_MAX - 2)

/* A name in a directory, and the layer that has it. The host counts as the last layer. */
struct layer_entry {
    char *name;
    size_t layer;
};

static int compare_entries(const void *a, const void *b)
{
    const struct layer_entry *left = a;
    const struct layer_entry *right = b;
    int order = strcmp(left->name, right->name);
    return order ? order : (left->layer > right->layer) - (left->layer < right->layer);
}

/*
 * `paths` has this name's path in each layer, newest first. The first is the copy's version. A
 * directory merges with those below it, down to an opaque one, and `merged` gets their paths.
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
        if (!S_ISDIR(status.st_mode) || (change->relative[0] && tree_is_opaque(paths->items[i]))) {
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

struct layer_entries {
    struct layer_entry *items;
    size_t count;
};

static void free_entries(struct layer_entries *entries)
{
    for (size_t i = 0; i < entries->count; i++)
        mem_free(entries->items[i].name);
    mem_free(entries->items);
}

static bool add_entries(struct layer_entries *entries, const char *directory, size_t layer)
{
    AUTO_STRLIST struct strlist names = {0};
    REQUIRE(tree_list_at(directory, &names));
    for (size_t i = 0; i < names.count; i++)
        *APPEND(entries->items, entries->count) = (struct layer_entry){TAKE(names.items[i]), layer};
    return true;
}

/* NOLINTNEXTLINE(misc-no-recursion): PATH_MAX bounds it. */
static bool scan(struct change_list *list, size_t parent, char *path, size_t root_length,
                 const char *upper, const struct strlist *layers, struct error *err)
{
    AUTO(free_entries) struct layer_entries entries = {0};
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

bool layers_scan(const struct copy *copy, size_t first, struct change_list *list, struct error *err)
{
    for (size_t root = 0; root < copy->roots.count; root++) {
        AUTO_FREE char *upper = copy_layer_path(copy, 0, root);
        AUTO_STRLIST struct strlist layers = {0};
        const char *top = copy->roots.items[root];

        copy_layer_paths(copy, root, first, &layers);
        TRY(scan(list, list->count, mem_strdup(top), strlen(top), upper, &layers, err));
    }
    return true;
}

bool change_is_same_on_both_sides(struct change *change)
{
    /* Compare sizes first, so that a file that grew is not read. */
    if (change->host.size == change->copy.size)
        version_add_digest(&change->host, change->path);
    return version_is_same(&change->host, &change->copy, change->source);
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
