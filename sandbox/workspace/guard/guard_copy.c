#include "sandbox/workspace/guard/guard_copy.h"

#include <unistd.h>

#include "common/log.h"
#include "sandbox/files/file_names.h"
#include "sandbox/files/path.h"
#include "sandbox/files/sysfile.h"
#include "sandbox/files/tree.h"
#include "sandbox/git/git_config.h"

static struct guard *find_copy_above(const struct guard_record *guards, const char *path)
{
    struct guard *guard = guard_record_over(guards, path);
    return guard && guard->kind == GUARD_PRIVATE && guard->number && strcmp(guard->path, path) != 0
               ? guard
               : NULL;
}

bool guard_copy_covers(const struct guard_record *guards, const char *path)
{
    return find_copy_above(guards, path) != NULL;
}

bool guard_copy_has(const struct guard_record *guards, const char *path)
{
    REQUIRE(guard_copy_covers(guards, path));
    const struct guard *guard = guard_record_over(guards, path);
    return saved_tree_find(&guard->given, path + strlen(guard->path) + 1) != NULL;
}

static bool has_credentials(const struct guard_record *guards, const char *path,
                            const struct saved_file *file)
{
    AUTO_BUF struct buf clean = {0};
    struct error ignored;

    if (path_is_within_any(path, &guards->hidden))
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

/*
 * P1: no mask covers a private copy that is made during a run. So this removes the files with
 * credentials from `given`, unless the agent could already read them in `before`.
 */
static void drop_credentials(const struct guard_record *guards, const char *top,
                             struct saved_tree *given, const struct saved_tree *before)
{
    for (size_t i = given->count; i-- > 1;) {
        const struct saved_file *file = &given->files[i],
                                *old = saved_tree_find(before, file->name);
        AUTO_FREE char *name = mem_strdup(file->name);
        AUTO_FREE char *path = path_join(top, name);
        if (has_credentials(guards, path, file) &&
            !(old && span_equal(buf_span(&old->bytes), buf_span(&file->bytes))))
            saved_tree_remove(given, name);
    }
}

/* A pin is a writable mount that only keeps a directory from being renamed. */
static bool is_pin(const struct guard_record *guards, const struct plan *plan,
                   const struct mount *mount)
{
    return plan_lets_write(plan, mount->path) && !strlist_has(&guards->roots, mount->path);
}

/* Adds the names of the mounts under `path`: the pins, or else all other mounts. */
static void list_mounts_under(const struct guard_record *guards, const struct plan *plan,
                              const char *path, bool pins, struct strlist *names)
{
    AUTO_FREE char *prefix = mem_format("%s/", path);
    size_t first = plan_find_place(plan, prefix);
    const struct mount *end = plan->mounts + plan->mount_count;
    bool has_checkouts = strcmp(basename(path), ".claude") == 0;

    for (const struct mount *mount = plan->mounts + first; mount < end; mount++) {
        struct span name = span_of(mount->path);
        if (!span_take_prefix(&name, span_of(prefix)))
            break;
        if (is_pin(guards, plan, mount) == pins &&
            !(has_checkouts && path_is_within(name.ptr, "worktrees")))
            STRLIST_ADD(names, name.ptr);
    }
}

bool guard_read_host(const struct guard_record *guards, const struct plan *plan,
                     struct guard *guard, struct error *err)
{
    saved_tree_free(&guard->host);
    guard_set_exceptions(&guard->host, guard->path);
    list_mounts_under(guards, plan, guard->path, false, &guard->host.left_out);
    return saved_tree_read(&guard->host, guard->path, "", err);
}

/* Adds an empty file or directory for each mount under the guard, to serve as its mount point. */
static void add_mount_points(struct saved_tree *given, const char *path)
{
    AUTO_STRLIST struct strlist names = given->left_out;

    /* If a name gets no mount, the agent writes to the copy, and the review must see that. */
    given->left_out = (struct strlist){0};
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        AUTO_FREE char *place = tree_join(path, name);
        AUTO_FREE char *above =
            span_dup(span_make(name, (size_t)MAX(basename(name) - name - 1, 0)));
        struct stat status;
        if (lstat(place, &status) < 0 || S_ISLNK(status.st_mode) || !saved_tree_find(given, above))
            continue;
        saved_tree_put(given, name, S_ISDIR(status.st_mode) ? S_IFDIR | 0755 : S_IFREG | 0600,
                       SPAN(""));
        STRLIST_ADD(&given->left_out, name);
    }
}

bool guard_make_copy(struct guard_record *guards, struct guard *guard,
                     const struct saved_tree *source, struct error *err)
{
    AUTO_SAVED_TREE struct saved_tree before = guard->given;

    guard->given = (struct saved_tree){0};
    saved_tree_copy(&guard->given, source);
    if (guard->is_late)
        drop_credentials(guards, guard->path, &guard->given, &before);
    guard->is_config &= S_ISREG(source->files[0].mode);
    if (guard->is_config) {
        AUTO_BUF struct buf clean = {0};
        git_config_sanitize_or_drop(saved_tree_text(source), &clean);
        saved_tree_put(&guard->given, "", source->files[0].mode, buf_span(&clean));
    }
    add_mount_points(&guard->given, guard->path);
    /* A config's copy keeps its name, because a running git may have followed the link already. */
    if (!guard->is_config || !guard->number)
        guard->number = ++guards->copies;
    guard->link_number = guard->is_config ? guard->number : 0;
    AUTO_FREE char *private = guard_private_path(guards, guard);
    /* The agent can write in the directory of config copies, so remove any file with this name. */
    return tree_remove(AT_FDCWD, private, err) && saved_tree_write(&guard->given, private, "", err);
}

void guard_mount_copy(const struct guard_record *guards, struct plan *plan,
                      const struct guard *guard)
{
    AUTO_FREE char *private = guard_private_path(guards, guard);
    AUTO_STRLIST struct strlist pins = {0};

    /* Git replaces its config by a rename, which a mounted file refuses. It does follow a link. */
    if (guard->is_config) {
        AUTO_FREE char *inside = path_join(GUARDS_GIT_DIRECTORY, basename(private));
        plan_mount_late(plan, MOUNT_LINK, guard->path, inside);
        return;
    }
    list_mounts_under(guards, plan, guard->path, true, &pins);
    for (size_t i = 0; i < pins.count; i++) {
        AUTO_FREE char *path = path_join(guard->path, pins.items[i]);
        AUTO_FREE char *source = path_join(private, pins.items[i]);
        plan_mount_late(plan, MOUNT_WRITE, path, source);
    }
    plan_mount_late(plan, MOUNT_WRITE, guard->path, private);

    AUTO_FREE char *checkouts = path_join(guard->path, "worktrees");
    const struct saved_file *place = saved_tree_find(&guard->given, "worktrees");
    if (strcmp(basename(guard->path), ".claude") == 0 && place && S_ISDIR(place->mode) &&
        strcmp(plan_mount_over(plan, checkouts)->path, checkouts) != 0)
        plan_mount_late(plan, MOUNT_WRITE, checkouts, checkouts);
}

/* P1: an editor first saves a hidden file under any name, and reads of a copy are not watched. */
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

/* Removes the files at or under `name` from the private copy, unless the agent changed them. */
static void remove_unchanged(struct guard *guard, const char *private, const char *name)
{
    for (size_t i = guard->given.count; i-- > 1;) {
        const struct saved_file *file = &guard->given.files[i];
        if (!path_is_within(file->name, name) ||
            path_is_within_any(file->name, &guard->given.left_out))
            continue;
        AUTO_FREE char *below = mem_strdup(file->name);
        AUTO_FREE char *path = path_join(private, below);
        const char *entry;
        AUTO_FD int parent = tree_open_parent(AT_FDCWD, path, &entry);
        if (!tree_exists(path) ||
            ((S_ISDIR(file->mode) || !saved_tree_differs(&guard->given, private, below)) &&
             unlinkat(parent, entry, S_ISDIR(file->mode) ? AT_REMOVEDIR : 0) == 0))
            saved_tree_remove(&guard->given, below);
    }
}

/* Updates one entry of the copy from `guard->host`. A failure shows as a conflict at the end. */
static void follow(const struct guard_record *guards, struct guard *guard, const char *name)
{
    const struct saved_file *now = saved_tree_find(&guard->host, name),
                            *old = saved_tree_find(&guard->given, name);
    AUTO_FREE char *private = guard_private_path(guards, guard);
    AUTO_FREE char *path = path_join(guard->path, name);
    AUTO_FREE char *copy = path_join(private, name);
    AUTO_SAVED_TREE struct saved_tree entry = {0};
    struct error ignored;
    struct stat status;

    if (!now) {
        remove_unchanged(guard, private, name);
        return;
    }
    if (has_credentials(guards, path, now)) {
        if (!names_is_hidden(path) && !path_is_within_any(path, &guards->hidden))
            log_line("the agent does not see your change to %s, which may hold a credential", path);
        return;
    }
    if (!old && !S_ISDIR(now->mode) && lies_beside_hidden(guards, path))
        return;
    saved_tree_put(&entry, name, now->mode, buf_span(&now->bytes));
    bool is_there = tree_stat(copy, &status);
    bool is_same = S_ISDIR(now->mode) ? is_there && S_ISDIR(status.st_mode)
                                      : !saved_tree_differs(&entry, private, name);
    if (!is_same) {
        /* The agent has deleted the file, which is a change to keep. */
        if (old && !is_there)
            return;
        remove_unchanged(guard, private, name);
        if (!saved_tree_write(&entry, private, name, &ignored))
            return;
    }
    if (!S_ISDIR(now->mode))
        saved_tree_remove(&guard->given, name);
    saved_tree_put(&guard->given, name, now->mode, buf_span(&now->bytes));
}

/* This does not save the record. After a kill, the review still sees that both sides agree. */
void guard_copy_follow(struct guard_record *guards, const char *path)
{
    struct guard *guard = find_copy_above(guards, path);
    struct error why;

    /* If the guarded directory was replaced, an agent may have made the change. */
    if (!guard || !guard_is_in_place(guard))
        return;
    const char *name = path + strlen(guard->path) + 1;
    if (path_is_within_any(name, &guard->host.left_out))
        return;
    if (saved_tree_read_entry(&guard->host, guard->path, name, &why))
        follow(guards, guard, name);
    else
        log_line("warning: the agent does not see your change: %s", why.text);
}

void guard_copy_follow_all(const struct guard_record *guards, struct guard *guard)
{
    AUTO_STRLIST struct strlist names = {0};

    for (size_t i = 1; i < guard->given.count; i++) {
        if (!saved_tree_find(&guard->host, guard->given.files[i].name))
            STRLIST_ADD(&names, guard->given.files[i].name);
    }
    for (size_t i = 1; i < guard->host.count; i++)
        STRLIST_ADD(&names, guard->host.files[i].name);
    for (size_t i = 0; i < names.count; i++)
        follow(guards, guard, names.items[i]);
}

/* Removing a private copy. */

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

/* Removes an empty git directory that is a pin, and retires its guards. */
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
    AUTO_FREE char *place = sysfile_path_of(directory);

    /* The path is the same inside and outside. Once it is open, no rename can mislead us. */
    REQUIRE(guards && !strchr(name, '/') && place[0] && path_is_within_any(place, &guards->roots));
    AUTO_FD int parent = tree_open(AT_FDCWD, place, O_PATH | O_DIRECTORY);
    AUTO_FREE char *path = path_join(place, name);
    REQUIRE(parent >= 0 && faccessat(parent, ".", W_OK, 0) == 0);
    if (!file_id_equal(file_id_at(parent, "."), file_id_at(directory, ".")))
        return strcmp(name, "worktrees") == 0 && remove_checkouts(guards, plan, parent, path);
    struct guard *guard = find_copy_of(guards, file_id_at(parent, name));
    return guard ? remove_copy(guards, plan, guard, parent, path)
                 : remove_pin(guards, plan, parent, path);
}
