#include "sandbox/workspace/guard/guard_removal.h"

#include <limits.h>
#include <unistd.h>

#include "common/log.h"
#include "sandbox/files/file_names.h"
#include "sandbox/files/tree.h"

/* The directory whose renaming would move `path`. For a file in .git, that is the working tree. */
static char *find_holder(const char *path)
{
    AUTO_FREE char *holder = path_parent(path);
    bool is_gits = strcmp(basename(holder), ".git") == 0;
    return is_gits ? path_parent(holder) : TAKE(holder);
}

/*
 * P7: an agent can rename most directories and put its own files at the old path. A mount in such a
 * directory only prevents accidents, so removing it gives the agent nothing new. Other mounts stay.
 */
static bool may_remove(const struct guard_record *guards, const struct plan *plan,
                       const struct guard *guard)
{
    AUTO_FREE char *holder = find_holder(guard->path);
    const struct mount *mount = plan_mount_over(plan, holder);

    for (size_t i = 0; i < guards->own.count; i++)
        REQUIRE(!path_is_within(guards->own.items[i], guard->path));
    /* A file such as .mcp.json is shared if git tracks it, and `git stash -u` must remove it. */
    if (!S_ISDIR(guard->given.files[0].mode) && names_is_settings(basename(guard->path)))
        return true;
    /* A submodule's git directory is pinned, but the agent can point its `.git` elsewhere. */
    return (strstr(holder, "/.git/modules/") && !strlist_has(&guards->roots, holder)) ||
           (!path_is_within(plan->directory, holder) &&
            !(mount && strcmp(mount->path, holder) == 0));
}

static struct guard *find_copy_of(const struct guard_record *guards, struct file_id identity)
{
    for (size_t i = 0; i < guards->count; i++) {
        if (guards->items[i]->kind == GUARD_PRIVATE &&
            file_id_equal(guards->items[i]->self, identity))
            return guards->items[i];
    }
    return NULL;
}

/* P8: a removal must not destroy a file that the agent could not see, such as a hidden file. */
static bool was_all_given(const struct guard *guard, const char *path)
{
    REQUIRE(!saved_tree_differs(&guard->host, path, ""));
    for (size_t i = 0; i < guard->host.left_out.count; i++) {
        AUTO_FREE char *place = path_join(path, guard->host.left_out.items[i]);
        REQUIRE(!tree_exists(place));
    }
    for (size_t i = 1; i < guard->host.count; i++)
        REQUIRE(saved_tree_find(&guard->given, guard->host.files[i].name));
    return true;
}

static bool remove_copy(struct guard_record *guards, struct plan *plan, struct guard *guard,
                        int parent, const char *path)
{
    AUTO_FREE char *private = guard_private_path(guards, guard);
    struct error why;

    REQUIRE(!S_ISDIR(guard->given.files[0].mode) || tree_is_empty(AT_FDCWD, private));
    if (!may_remove(guards, plan, guard) || !was_all_given(guard, path)) {
        guard->has_refused_removal = true;
        return false;
    }
    guard->kind = GUARD_SHARED;
    guard->self = (struct file_id){0};
    guard->is_exposed = true;
    /* P8: save the record first, because it will hold the only copy of the user's version. */
    if (!guard_record_save(guards, &why) || !tree_remove(parent, basename(path), &why)) {
        log_line("warning: %s", why.text);
        guard->kind = GUARD_PRIVATE;
        return false;
    }
    guard->has_refused_removal = false;
    guard->number = 0;
    if (!guard->is_config)
        saved_tree_free(&guard->given);
    plan_unmount(plan, guard->path);
    return true;
}

/* Removes an empty git directory that is a pin (see guard_copy.c), and retires its guards. */
static bool remove_pin(struct guard_record *guards, struct plan *plan, int parent, const char *path)
{
    const struct file_id identity = file_id_at(parent, basename(path));
    struct error ignored;

    REQUIRE((strstr(path, "/.git/") || strcmp(basename(path), ".git") == 0) &&
            plan_lets_write(plan, path) && !strlist_has(&guards->roots, path) &&
            unlinkat(parent, basename(path), AT_REMOVEDIR) == 0);
    plan_unmount(plan, path);
    /* A new clone at this path must not get the old one's settings. */
    for (size_t i = 0; i < guards->count; i++) {
        struct guard *guard = guards->items[i];
        if (guard->kind == GUARD_SHARED && file_id_equal(guard->parent, identity))
            guard_record_retire(guards, guard);
    }
    for (size_t i = 0; i < guards->repositories.count; i++) {
        if (strcmp(guards->repositories.items[i], path) == 0)
            guards->repositories.items[i][0] = '\0';
    }
    (void)!guard_record_save(guards, &ignored);
    return true;
}

/* .claude/worktrees is the host's own directory, mounted in the private copy. */
static bool remove_checkouts(struct guard_record *guards, struct plan *plan, int parent,
                             const char *path)
{
    AUTO_FREE char *top = path_parent(path);
    const struct guard *guard = find_copy_of(guards, file_id_at(parent, "."));

    REQUIRE(guard && strcmp(basename(top), ".claude") == 0 && may_remove(guards, plan, guard) &&
            plan_lets_write(plan, path) && !strlist_has(&guards->roots, path));
    AUTO_FREE char *private = guard_private_path(guards, guard);
    AUTO_FD int copy = tree_open(AT_FDCWD, private, O_PATH | O_DIRECTORY);
    REQUIRE(unlinkat(parent, "worktrees", AT_REMOVEDIR) == 0);
    plan_unmount(plan, path);
    return unlinkat(copy, "worktrees", AT_REMOVEDIR) == 0;
}

bool guard_removal_try(struct guard_record *guards, struct plan *plan, int directory,
                       const char *name)
{
    AUTO_FREE char *link = mem_format("/proc/self/fd/%d", directory);
    char place[PATH_MAX] = "";

    /* The path is the same inside and outside. Once it is open, no rename can mislead us. */
    REQUIRE(guards && !strchr(name, '/') && readlink(link, place, sizeof place - 1) > 0 &&
            guard_record_has_root_over(guards, place));
    AUTO_FD int parent = tree_open(AT_FDCWD, place, O_PATH | O_DIRECTORY);
    AUTO_FREE char *path = path_join(place, name);
    REQUIRE(parent >= 0 && faccessat(parent, ".", W_OK, 0) == 0);
    if (!file_id_equal(file_id_at(parent, "."), file_id_at(directory, ".")))
        return strcmp(name, "worktrees") == 0 && remove_checkouts(guards, plan, parent, path);
    struct guard *guard = find_copy_of(guards, file_id_at(parent, name));
    return guard ? remove_copy(guards, plan, guard, parent, path)
                 : remove_pin(guards, plan, parent, path);
}
