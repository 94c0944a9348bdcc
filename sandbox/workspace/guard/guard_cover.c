/* Covers a guarded path again after the host has changed it, and decides whose it is (P7). */
#include "sandbox/workspace/guard/guards_internal.h"

#include <fcntl.h>

#include "sandbox/control/late_mount.h"
#include "sandbox/workspace/guard/guard_copy.h"
#include "sandbox/workspace/review/guard_review.h"

bool guards_is_private(const struct guard_record *guards, const char *path)
{
    const struct guard *guard = guards ? table_get(&guards->by_path, span_of(path)) : NULL;
    return guard && guard->kind == GUARD_PRIVATE;
}

/* The guarded file or directory that `path` is or lies in, for mem_free; or NULL. */
static char *guarded_top(const struct guard_record *guards, const char *path)
{
    const char *root = "";
    for (size_t i = 0; i < guards->roots.count; i++) {
        if (path_is_within(path, guards->roots.items[i]) &&
            strlen(guards->roots.items[i]) > strlen(root))
            root = guards->roots.items[i];
    }
    if (!root[0])
        return NULL;
    /* A root may be a .git directory. */
    const char *below = basename(root);
    if (strcmp(below, ".git") != 0)
        below += strlen(below);
    below = path + (below - root);
    size_t length = names_guarded_length(below);
    AUTO_FREE char *top = span_dup(span_make(path, (size_t)(below - path) + length));
    struct stat status;
    bool is_git_directory =
        strcmp(basename(top), ".git") == 0 && lstat(top, &status) == 0 && S_ISDIR(status.st_mode);
    return length && !is_git_directory ? TAKE(top) : NULL;
}

/* Makes the plan's mounts at and under `path` again. */
static bool mount_again(const struct plan *plan, int init, const char *path, struct error *err)
{
    AUTO_FREE struct mount *mounts = NULL;
    size_t count = 0;
    for (size_t i = 0; i < plan->mount_count; i++) {
        if (path_is_within(plan->mounts[i].path, path))
            *APPEND(mounts, count) = plan->mounts[i];
    }
    return late_mount(init, mounts, count, err);
}

static bool has_changed_copy(const struct guard_record *guards, const struct guard *guard)
{
    AUTO_FREE char *private = guard_private_path(guards, guard);
    AUTO_FREE char *lock = mem_format("%s.lock", private);
    AUTO_STRLIST struct strlist changed = {0};

    REQUIRE(guard->number);
    saved_compare(&guard->given, private, &changed);
    return changed.count > 0 || saved_stat(lock, &(struct stat){0});
}

/* Takes what is at the guard's path as the user's version. */
static bool adopt(struct guard_record *guards, struct plan *plan, struct guard *guard,
                  struct error *err)
{
    AUTO_STRLIST struct strlist files = {0};
    struct error why;

    TRY(!guard->is_config || guard->kind == GUARD_PRIVATE ||
        guard_keep_back_programs(guards, guard, err));
    guard->is_late = true;
    if (!guard_read_host(guards, plan, guard, &why)) {
        if (guard->is_config || !saved_stat(guard->path, &(struct stat){0}))
            return FAIL(err, "%s", why.text);
        guard_announce_read_only(&why);
        guard->kind = GUARD_FIXED;
        saved_free(&guard->host);
        guard_note_cover(guard);
        return true;
    }
    if (!guard_can_be_private(guard) || path_is_within(plan->directory, guard->path)) {
        guard->kind = GUARD_SHARED;
        return true;
    }
    guard->kind = GUARD_PRIVATE;
    if (guard_may_be_tracked(guard))
        STRLIST_ADD(&files, guard->path);
    guard_share_tracked(guards, &files);
    if (guard->kind != GUARD_PRIVATE)
        return true;
    guard_note_cover(guard);
    if (!has_changed_copy(guards, guard))
        return guard_make_room_for_checkouts(plan, guard, err) &&
               guard_make_copy(guards, guard, &guard->host, err);
    /* The agent keeps what it has changed. */
    if (S_ISDIR(guard->given.files[0].mode) && S_ISDIR(guard->host.files[0].mode))
        guard_copy_follow_all(guards, guard);
    return true;
}

/*
 * P7: a config that the agent could write is covered, but `guard->host` stays the last trusted
 * version for the review. That lasts, since git on the host carries over what the agent wrote.
 */
static bool cover_exposed_config(struct guard_record *guards, struct guard *guard,
                                 struct error *err)
{
    AUTO_SAVED struct saved now = {0};

    guard->is_exposed = guard->is_late = true;
    TRY(guard_keep_back_programs(guards, guard, err) && saved_read(&now, guard->path, "", err));
    guard->kind = now.count && S_ISREG(now.files[0].mode) ? GUARD_PRIVATE : GUARD_SHARED;
    if (guard->kind == GUARD_SHARED)
        return true;
    guard_note_cover(guard);
    return has_changed_copy(guards, guard) || guard_make_copy(guards, guard, &now, err);
}

/* A config's next version is made from the last, which the agent could write unless it was private.
 */
static bool is_author_unknown(const struct guard *guard)
{
    return guard->is_exposed ||
           (guard->is_config && guard->kind != GUARD_PRIVATE && guard->host.count);
}

/* Whether the mount, if there was one, still fits what is at the path. */
static bool can_mount_again(const struct guard *guard)
{
    struct stat status;
    return guard->kind == GUARD_PRIVATE && lstat(guard->path, &status) == 0 &&
           S_ISDIR(status.st_mode) == S_ISDIR(guard->given.files[0].mode);
}

bool guards_cover_again(struct guard_record *guards, struct plan *plan, int init, const char *path,
                        bool is_suspect, struct error *err)
{
    struct guard *guard = guards ? guard_record_over(guards, path) : NULL;
    if (!guards || (guard && (guard->kind == GUARD_LIVE || guard_is_in_place(guard))))
        return true;
    AUTO_FREE char *top = guard ? mem_strdup(guard->path) : guarded_top(guards, path);
    if (!top)
        return true;
    /* The agent can rename a directory above a mount, and put files of its own in its place. */
    AUTO_FREE char *parent = path_parent(top);
    if (guard && guard->kind == GUARD_PRIVATE && guard->parent.inode &&
        !file_id_equal(guard->parent, file_id_of(parent))) {
        guard->kind = GUARD_SHARED;
        plan_unmount(plan, top);
        return guard_record_save(guards, err);
    }
    /* What the agent has removed is put back at the end, whoever seems to have touched it since. */
    if (guard && guard->kind == GUARD_SHARED && guard->is_exposed &&
        (!guard->is_config || !file_id_of(top).inode))
        return true;
    is_suspect |= guard_may_be_other_agents(guards, top);

    const struct mount *over = plan_mount_over(plan, top);
    bool is_masked =
        over && strcmp(over->path, top) == 0 &&
        (over->kind == MOUNT_TEXT || over->kind == MOUNT_HIDDEN || over->kind == MOUNT_READ);
    /* P7: a mask over a token says nothing of who wrote the rest, so the end must still compare. */
    if (is_masked && guard && guard->kind == GUARD_SHARED && !names_is_hidden(top))
        return true;
    if (!guard) {
        guard = guard_record_add(guards, top, GUARD_SHARED);
        guard->is_config = guard_is_config_name(top);
        guard_set_exceptions(&guard->host, top);
    }
    if (is_masked || guard->kind == GUARD_FIXED) {
        guard->kind = GUARD_FIXED;
        if (!is_suspect)
            guard_note_cover(guard);
        return guard_record_save(guards, err);
    }

    is_suspect |= is_author_unknown(guard);
    if (is_suspect && guard->is_config)
        TRY(cover_exposed_config(guards, guard, err));
    else if (is_suspect)
        guard->self = (struct file_id){0};
    else if (strcmp(path, top) == 0)
        TRY(adopt(guards, plan, guard, err));
    else /* The rest of the directory may be the agent's. */
        TRY(saved_read(&guard->host, top, path + strlen(top) + 1, err));

    if (guard->kind == GUARD_FIXED) {
        plan_mount_late(plan, MOUNT_READ, top, top);
        return guard_record_save(guards, err) && mount_again(plan, init, top, err);
    }
    bool is_mounted = strcmp(path, top) == 0 && can_mount_again(guard);
    if (!is_mounted) {
        /* The agent can write here from now on, so the end of the run must compare. */
        guard->kind = GUARD_SHARED;
        guard->self = (struct file_id){0};
        if (over && strcmp(over->path, top) == 0)
            plan_unmount(plan, top);
        return guard_record_save(guards, err);
    }
    guard_mount_copy(guards, plan, guard);
    return guard_record_save(guards, err) && mount_again(plan, init, top, err);
}
