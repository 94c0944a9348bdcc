#include "sandbox/workspace/guard/guard_copy.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/log.h"
#include "sandbox/files/file_names.h"
#include "sandbox/files/tree.h"
#include "sandbox/git/git_config.h"

/* Following the host. */

static struct guard *find_copy_above(const struct guard_record *guards, const char *path)
{
    struct guard *guard = guards ? guard_record_over(guards, path) : NULL;
    return guard && guard->kind == GUARD_PRIVATE && guard->number && strcmp(guard->path, path) != 0
               ? guard
               : NULL;
}

bool guard_copy_covers(const struct guard_record *guards, const char *path)
{
    return find_copy_above(guards, path) != NULL;
}

static bool is_within_any(const char *path, const struct strlist *tops)
{
    for (size_t i = 0; i < tops->count; i++) {
        if (path_is_within(path, tops->items[i]))
            return true;
    }
    return false;
}

static bool has_credentials(const struct guard_record *guards, const char *path,
                            const struct saved_file *file)
{
    AUTO_BUF struct buf clean = {0};
    struct error ignored;

    if (is_within_any(path, &guards->hidden))
        return true;
    REQUIRE(!S_ISDIR(file->mode));
    if (names_is_hidden(path))
        return true;
    /* Git can include a file of any name, at any time, so the content decides. */
    if (git_config_sanitize(buf_span(&file->bytes), &clean, &ignored))
        return !span_equal(buf_span(&clean), buf_span(&file->bytes));
    return strlist_has(&guards->configs, path) ||
           (strstr(path, "/.git/") && span_starts_with(span_of(basename(path)), SPAN("config")));
}

void guard_copy_drop_credentials(const struct guard_record *guards, const char *top,
                                 struct saved *given, const struct saved *before)
{
    for (size_t i = given->count; i-- > 1;) {
        const struct saved_file *file = &given->files[i], *old = saved_find(before, file->name);
        AUTO_FREE char *name = mem_strdup(file->name);
        AUTO_FREE char *path = path_join(top, name);
        if (has_credentials(guards, path, file) &&
            !(old && span_equal(buf_span(&old->bytes), buf_span(&file->bytes))))
            saved_forget(given, name);
    }
}

/* P1: an editor saves a hidden file under any name first, and nothing sees who reads a copy of
 * that. */
static bool lies_beside_hidden(const struct guard_record *guards, const char *path)
{
    AUTO_FREE char *parent = path_parent(path);
    AUTO_STRLIST struct strlist names = {0};

    if (!tree_list_at(parent, &names))
        return true;
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *other = path_join(parent, names.items[i]);
        if (names_is_hidden(other) || strlist_has(&guards->hidden, other))
            return true;
    }
    return false;
}

/* Of all that was given at or under `name`, removes what the agent has not changed. */
static void remove_unchanged(struct guard *guard, const char *private, const char *name)
{
    for (size_t i = guard->given.count; i-- > 1;) {
        const struct saved_file *file = &guard->given.files[i];
        if (!path_is_within(file->name, name) || is_within_any(file->name, &guard->given.left_out))
            continue;
        AUTO_FREE char *below = mem_strdup(file->name);
        AUTO_FREE char *path = path_join(private, below);
        const char *entry;
        AUTO_FD int parent = saved_open_parent(path, &entry);
        if (!saved_stat(path, &(struct stat){0}) ||
            ((S_ISDIR(file->mode) || !saved_differs(&guard->given, private, below)) &&
             unlinkat(parent, entry, S_ISDIR(file->mode) ? AT_REMOVEDIR : 0) == 0))
            saved_forget(&guard->given, below);
    }
}

/* Brings one entry of the copy up to `guard->host`. What fails here shows as a conflict at the end.
 */
static void follow(const struct guard_record *guards, struct guard *guard, const char *name)
{
    const struct saved_file *now = saved_find(&guard->host, name),
                            *old = saved_find(&guard->given, name);
    AUTO_FREE char *private = guard_private_path(guards, guard);
    AUTO_FREE char *path = path_join(guard->path, name);
    AUTO_FREE char *copy = path_join(private, name);
    AUTO_SAVED struct saved entry = {0};
    struct error ignored;
    struct stat status;

    if (!now) {
        remove_unchanged(guard, private, name);
        return;
    }
    if (has_credentials(guards, path, now)) {
        if (!names_is_hidden(path) && !is_within_any(path, &guards->hidden))
            log_line("the agent does not see your change to %s, which may hold a credential", path);
        return;
    }
    if (!old && !S_ISDIR(now->mode) && lies_beside_hidden(guards, path))
        return;
    saved_put(&entry, name, now->mode, buf_span(&now->bytes));
    bool is_there = saved_stat(copy, &status);
    bool is_same = S_ISDIR(now->mode) ? is_there && S_ISDIR(status.st_mode)
                                      : !saved_differs(&entry, private, name);
    if (!is_same) {
        /* That the agent has deleted a file is a change too. */
        if (old && !is_there)
            return;
        remove_unchanged(guard, private, name);
        if (!saved_write(&entry, private, name, &ignored))
            return;
    }
    if (!S_ISDIR(now->mode))
        saved_forget(&guard->given, name);
    saved_put(&guard->given, name, now->mode, buf_span(&now->bytes));
}

/* The record is not stored for each file. After a kill, the review sees that both sides agree. */
void guard_copy_follow(struct guard_record *guards, const char *path)
{
    struct guard *guard = find_copy_above(guards, path);
    struct error why;

    /* Unless it is in place, an agent may have made the change. */
    if (!guard || !guard_is_in_place(guard))
        return;
    const char *name = path + strlen(guard->path) + 1;
    if (is_within_any(name, &guard->host.left_out))
        return;
    if (saved_read_entry(&guard->host, guard->path, name, &why))
        follow(guards, guard, name);
    else
        log_line("warning: the agent does not see your change: %s", why.text);
}

void guard_copy_follow_all(const struct guard_record *guards, struct guard *guard)
{
    AUTO_STRLIST struct strlist names = {0};

    for (size_t i = 1; i < guard->given.count; i++) {
        if (!saved_find(&guard->host, guard->given.files[i].name))
            STRLIST_ADD(&names, guard->given.files[i].name);
    }
    for (size_t i = 1; i < guard->host.count; i++)
        STRLIST_ADD(&names, guard->host.files[i].name);
    for (size_t i = 0; i < names.count; i++)
        follow(guards, guard, names.items[i]);
}

/* Removal. */

/* The directory whose renaming would take `path` along: for a repository's files, its working tree.
 */
static char *find_holder(const char *path)
{
    AUTO_FREE char *holder = path_parent(path);
    bool is_gits = strcmp(basename(holder), ".git") == 0;
    return is_gits ? path_parent(holder) : TAKE(holder);
}

/*
 * P7: an agent can rename most directories and put its own files at the old path, so a mount there
 * only keeps accidents from the host, and removal gives it nothing new. The other mounts stay.
 */
static bool may_remove(const struct guard_record *guards, const struct plan *plan,
                       const struct guard *guard)
{
    AUTO_FREE char *holder = find_holder(guard->path);
    const struct mount *mount = plan_mount_over(plan, holder);

    for (size_t i = 0; i < guards->own.count; i++)
        REQUIRE(!path_is_within(guards->own.items[i], guard->path));
    /* A file such as .mcp.json is shared whenever git tracks it, and `git stash -u` must remove it.
     */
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

/* P8: the host's side may hold nothing that the agent could not see, such as a hidden file. */
static bool was_all_given(const struct guard *guard, const char *path)
{
    REQUIRE(!saved_differs(&guard->host, path, ""));
    for (size_t i = 0; i < guard->host.left_out.count; i++) {
        AUTO_FREE char *place = path_join(path, guard->host.left_out.items[i]);
        REQUIRE(!saved_stat(place, &(struct stat){0}));
    }
    for (size_t i = 1; i < guard->host.count; i++)
        REQUIRE(saved_find(&guard->given, guard->host.files[i].name));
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
    /* Stored first, since the record then has the only copy of the user's version. */
    if (!guard_record_save(guards, &why) || !tree_remove(parent, basename(path), &why)) {
        log_line("warning: %s", why.text);
        guard->kind = GUARD_PRIVATE;
        return false;
    }
    guard->has_refused_removal = false;
    guard->number = 0;
    if (!guard->is_config)
        saved_free(&guard->given);
    plan_unmount(plan, guard->path);
    return true;
}

/* A pin only keeps a git directory in its place. Once that is empty, the repository has gone. */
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

/* .claude/worktrees is the host's own, mounted in the copy. */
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

bool guard_copy_remove(struct guard_record *guards, struct plan *plan, int directory,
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
