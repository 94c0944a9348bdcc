#include "sandbox/workspace/overlay_setup.h"

#include <errno.h>
#include <mntent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "common/spawn.h"
#include "common/state.h"
#include "sandbox/control/sandbox_msg.h"
#include "sandbox/control/stage.h"
#include "sandbox/files/tree.h"
#include "sandbox/git/git_config.h"
#include "sandbox/git/git_index.h"
#include "sandbox/workspace/commits/commits_record.h"
#include "sandbox/workspace/copy/apply_journal.h"
#include "sandbox/workspace/copy/baseline.h"
#include "sandbox/workspace/copy/changes.h"
#include "sandbox/workspace/copy/path_marks.h"

static bool is_directory(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

static bool is_cover(const struct mount *mount)
{
    return mount->kind == MOUNT_TEXT || mount->kind == MOUNT_HIDDEN;
}

/* P1: masks even a config without credentials, because the host may add one during the run. */
static void cover_config(struct plan *plan, const char *git_dir, const char *name,
                         struct strlist *configs)
{
    AUTO_FREE char *path = path_join(git_dir, name);
    AUTO_FD int fd = tree_open(AT_FDCWD, path, O_RDONLY);
    AUTO_BUF struct buf text = {0};
    AUTO_BUF struct buf clean = {0};
    struct error ignored;

    if (fd < 0 || !overlay_root_above(plan, path))
        return;
    STRLIST_ADD(configs, path);
    if (plan_mount_over(plan, path)->kind != MOUNT_COPY)
        return;
    if (file_read_fd(fd, GIT_CONFIG_MAX, &text, &ignored))
        git_config_sanitize_or_drop(buf_span(&text), &clean);
    plan_mount(plan, MOUNT_TEXT, path, buf_text(&clean));
}

/* Turns the plan's covers into masks. `masked` gets all but `configs`, which `apply` merges. */
static bool add_masks(struct plan *plan, const struct strlist *hide, const struct strlist *configs,
                      struct strlist *masked, struct error *err)
{
    for (struct mount *mount = plan->mounts; mount < plan->mounts + plan->mount_count; mount++) {
        const struct mount *root = is_cover(mount) ? overlay_root_above(plan, mount->path) : NULL;
        if (!root)
            continue;
        mode_t type = mount->kind == MOUNT_HIDDEN ? S_IFDIR : S_IFREG;
        TRY(overlay_write_mask(root, mount->path, type, plan_text(mount), err));
        if (!strlist_has(configs, mount->path))
            STRLIST_ADD(masked, mount->path);
        /* P1: an earlier run may have copied the file above the masks, so keep its mount. */
        if (overlay_is_in_layers(root, mount->path) && tree_is_among(mount->path, hide))
            continue;
        mount->kind = MOUNT_MASK;
        mount->is_late = false;
    }
    return true;
}

/*
 * To change an entry, the kernel copies up its parent directories, and it refuses one whose owner
 * or group is not mapped in the user namespace. The topmost layer decides, and the user owns the
 * masks.
 */
static bool adopt_directories(const struct plan *plan, const struct strlist *shared,
                              struct error *err)
{
    for (size_t i = 0; i < shared->count; i++) {
        const struct mount *root = plan_mount_over(plan, shared->items[i]);
        if (root && root->kind == MOUNT_COPY && strcmp(root->path, shared->items[i]) != 0)
            TRY(overlay_write_mask(root, shared->items[i], 0, SPAN(""), err));
    }
    return true;
}

static bool exists(const char *path)
{
    return faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

/* `real`, or if directories above it are missing, the topmost of them. */
static char *first_missing(const char *real)
{
    AUTO_FREE char *parent = path_parent(real);
    return is_directory(parent) ? mem_strdup(real) : first_missing(parent);
}

/* P1: a `hide` path that the host lacks stays absent, whatever the host creates there later. */
static bool add_whiteouts(struct plan *plan, const struct strlist *hide, struct strlist *masked,
                          struct error *err)
{
    for (size_t i = 0; i < hide->count; i++) {
        AUTO_FREE char *real = tree_resolve(hide->items[i]);
        AUTO_FREE char *place = first_missing(real);
        if (exists(place) || !overlay_holds(plan, place))
            continue;
        STRLIST_ADD(masked, real);
        if (overlay_is_masked(plan, place))
            continue;
        TRY(overlay_write_mask(overlay_root_above(plan, place), place, S_IFCHR, SPAN(""), err));
        plan_mount(plan, MOUNT_MASK, place, NULL);
    }
    return true;
}

/*
 * A mount in a copy needs no pins above it: overlayfs renames no directory that the host has, and
 * init cannot move a mount out of one.
 */
static bool protect(struct plan *plan, const char *path, struct strlist *fixed, struct error *err)
{
    struct stat status;
    AUTO_FREE char *whole = tree_resolve(path);
    AUTO_FREE char *real = first_missing(whole);
    const struct mount *over = plan_mount_over(plan, real);

    for (size_t i = 0; i < plan->mount_count; i++) {
        if (plan->mounts[i].kind == MOUNT_COPY && path_is_within(plan->mounts[i].path, real))
            return FAIL(err,
                        "%s is protected, so nothing in a copy of %s could change; give "
                        "--workspace read",
                        path, plan->mounts[i].path);
    }
    if (!over || over->kind != MOUNT_COPY)
        return true;
    STRLIST_ADD(fixed, real);
    if (lstat(real, &status) == 0 && !S_ISLNK(status.st_mode))
        plan_mount(plan, MOUNT_READ, real, real);
    return true;
}

static bool protect_all(struct plan *plan, const struct strlist *paths, struct strlist *fixed,
                        struct error *err)
{
    for (size_t i = 0; i < paths->count; i++)
        TRY(protect(plan, paths->items[i], fixed, err));
    for (const char *const *name =
             (const char *[]){"postern", "postern-broker", "postern-proxy", NULL};
         *name; name++) {
        struct error ignored;
        AUTO_FREE char *program = spawn_locate(*name, &ignored);
        TRY(!program || protect(plan, program, fixed, err));
    }
    return true;
}

/* Makes each missing mount point a mask. bwrap would make it in the upper layer, as a change. */
static bool hold_places(struct plan *plan, const struct strlist *fixed, struct error *err)
{
    for (size_t i = 0; i < fixed->count; i++) {
        const struct mount *root = overlay_root_above(plan, fixed->items[i]);
        if (!root || exists(fixed->items[i]))
            continue;
        TRY(overlay_write_mask(root, fixed->items[i], S_IFDIR, SPAN(""), err));
        plan_mount(plan, MOUNT_HIDDEN, fixed->items[i], NULL);
    }
    return true;
}

/* A user namespace may not uncover files under a mount, so the kernel refuses such a layer. */
static bool check_no_mount_inside(const char *root, struct error *err)
{
    FILE *table = setmntent("/proc/self/mounts", "re");
    bool is_clear = true;
    for (const struct mntent *entry; table && is_clear && (entry = getmntent(table));) {
        if (path_is_within(entry->mnt_dir, root) && strcmp(entry->mnt_dir, root) != 0)
            is_clear = FAIL(err,
                            "cannot make a private copy of %s, because a file system is "
                            "mounted at %s; unmount it, or use --workspace write",
                            root, entry->mnt_dir);
    }
    if (table)
        endmntent(table);
    return is_clear;
}

/* Whether `path` has its own read-only mount, which is how the view offers a root to copy. */
static bool is_offered(const struct plan *plan, const char *path)
{
    const struct mount *mount = path ? plan_mount_over(plan, path) : NULL;
    return mount && mount->kind == MOUNT_READ && strcmp(mount->path, path) == 0 &&
           plan_shows(plan, path);
}

/* Removes the mount of `inner` in `outer`, unless another mount lies between them. */
static bool absorb(struct plan *plan, const char *outer, const char *inner)
{
    REQUIRE(is_offered(plan, outer) && is_offered(plan, inner));
    AUTO_FREE char *parent = path_parent(inner);
    const struct mount *above = plan_mount_over(plan, parent);
    REQUIRE(above && strcmp(above->path, outer) == 0);
    plan_unmount(plan, inner);
    return true;
}

/* From a subdirectory all of the repository is copied, since `git switch` changes all of it. */
static bool choose_roots(struct plan *plan, const struct repository *repository,
                         struct strlist *roots, struct error *err)
{
    const char *first = plan->directory, *shared = repository->common_dir;
    if (!is_offered(plan, first))
        return FAIL(err,
                    "%s is to be copied, and also written or hidden; leave it out of `write` "
                    "and `hide`, or choose another --workspace",
                    first);
    if (absorb(plan, repository->top, first))
        first = repository->top;
    if (absorb(plan, shared, first))
        first = shared;
    absorb(plan, first, shared);

    STRLIST_ADD(roots, first);
    if (is_offered(plan, shared) && !path_is_within(shared, first) &&
        !path_is_within(first, shared))
        STRLIST_ADD(roots, shared);
    return true;
}

static bool check_root(const char *root, enum copy_kind kind, const char *state, struct error *err)
{
    struct stat status;
    AUTO_FREE char *real_state = realpath(state, NULL);
    if (real_state && path_is_within(real_state, root))
        return FAIL(err,
                    "the state directory %s, where copies are kept, is inside %s; move it out "
                    "with --state",
                    real_state, root);
    /*
     * The kernel cannot copy up a file whose owner or group is not mapped in the user namespace.
     * That does not matter in a live run's outer tree, because git replaces the files that it
     * changes.
     */
    if (kind == COPY_OVERLAY && stat(root, &status) == 0 &&
        (status.st_uid != geteuid() || status.st_gid != getegid()))
        return FAIL(err,
                    "%s belongs to %u:%u, and in a private copy only files of your own user "
                    "and group, %u:%u, can be changed; run with that user and group, as by "
                    "`newgrp`, or use --workspace write",
                    root, status.st_uid, status.st_gid, geteuid(), getegid());
    return check_no_mount_inside(root, err);
}

static bool add_link(const char *directory, const char *name, const char *target, struct error *err)
{
    AUTO_FREE char *path = path_join(directory, name);
    AUTO_FREE char *real = realpath(target, NULL);
    return (real && symlink(real, path) == 0) || FAIL_ERRNO(err, "cannot use the layer %s", target);
}

static bool link_layers(const struct copy *copy, size_t root, const char *directory,
                        struct error *err)
{
    AUTO_STRLIST struct strlist layers = {0};
    AUTO_FREE char *work = copy_new_work_directory(copy, root, err);
    TRY(work);
    /* P7: without extended attributes, overlayfs still mounts but cannot replace a directory. */
    if (setxattr(work, TREE_OPAQUE, "y", 1, 0) < 0 || removexattr(work, TREE_OPAQUE) < 0)
        return FAIL(err,
                    "cannot keep a private copy in %s, whose file system takes no extended "
                    "attributes (%s); give --state a directory on ext4, XFS or Btrfs",
                    copy->state, strerror(errno));

    strlist_take(&layers, copy_layer_path(copy, 0, root));
    copy_lower_layers(copy, root, &layers);
    for (size_t i = 0; i < layers.count; i++) {
        AUTO_FREE char *number = mem_format("%zu", i);
        TRY(add_link(directory, number, layers.items[i], err));
    }
    return add_link(directory, OVERLAY_WORK, work, err) &&
           add_link(directory, OVERLAY_HOST, copy->roots.items[root], err);
}

static bool add_root(struct plan *plan, const struct copy *copy, size_t root, struct error *err)
{
    AUTO_FREE char *own = realpath(copy->directory, NULL);
    AUTO_FREE char *directory =
        mem_format("%s/" OVERLAY_MOUNTS "/%zu", own ?: copy->directory, root);
    AUTO_FREE char *merged = path_join(directory, OVERLAY_MERGED);
    AUTO_FREE char *masks = path_join(directory, OVERLAY_MASKS);

    TRY(file_make_directory(merged, STATE_DIRECTORY_MODE, err) &&
        file_make_directory(masks, STATE_DIRECTORY_MODE, err) &&
        link_layers(copy, root, directory, err));
    plan_mount(plan, MOUNT_COPY, copy->roots.items[root], merged);
    return true;
}

static bool open_copy(struct copy **copy, const char *name, enum copy_kind kind, struct plan *plan,
                      const struct strlist *roots, const char *state, struct error *err)
{
    for (size_t i = 0; i < roots->count; i++)
        TRY(check_root(roots->items[i], kind, state, err));
    *copy = copy_create(state, name, kind, plan->directory, roots, err);
    TRY(*copy && overlay_remove_layout(*copy, err) &&
        ((kind == COPY_HELD && !name) || changes_resume(*copy, err)));
    for (size_t i = 0; i < (*copy)->roots.count; i++)
        TRY(!strlist_has(roots, (*copy)->roots.items[i]) || add_root(plan, *copy, i, err));
    return true;
}

static bool pin_git_file(void *plan, const char *path, mode_t type, struct span text,
                         struct error *err)
{
    const struct mount *root = overlay_root_above(plan, path);
    return !root || overlay_is_masked(plan, path) ||
           overlay_write_mask(root, path, type, text, err);
}

static void list_shown(const struct hidden *hidden, struct strlist *paths)
{
    for (size_t i = 0; i < hidden->show.count; i++) {
        AUTO_FREE char *real = tree_resolve(hidden->show.items[i]);
        if (!hidden_find(hidden, real))
            STRLIST_ADD(paths, real);
    }
}

bool overlay_check_shown(const struct copy *copy, const struct hidden *hidden, struct error *err)
{
    AUTO_STRLIST struct strlist earlier = {0};
    AUTO_STRLIST struct strlist shown = {0};
    AUTO_BUF struct buf flags = {0};

    TRY(path_marks_list_shown(copy, &earlier, err));
    list_shown(hidden, &shown);
    for (size_t i = 0; i < earlier.count; i++) {
        if (!strlist_has(&shown, earlier.items[i]))
            buf_printf(&flags, " --show %s", earlier.items[i]);
    }
    return !buf_len(&flags) ||
           FAIL(err, "it may hold secrets from an earlier run with%s, which this run lacks",
                buf_text(&flags));
}

static bool record_shown(const struct copy *copy, const struct hidden *hidden, struct error *err)
{
    AUTO_STRLIST struct strlist shown = {0};
    struct error why;

    if (!overlay_check_shown(copy, hidden, &why))
        return FAIL(err,
                    "cannot resume the copy %s, because %s; give that again, or use another copy",
                    copy->name, why.text);
    list_shown(hidden, &shown);
    return !shown.count || path_marks_save_shown(copy, &shown, err);
}

bool overlay_fill(struct copy *copy, struct plan *plan, const struct overlay_inputs *inputs,
                  struct error *err)
{
    AUTO_STRLIST struct strlist configs = {0};
    AUTO_STRLIST struct strlist masked = {0};
    AUTO_STRLIST struct strlist fixed = {0};
    AUTO_STRLIST struct strlist git_dirs = {0};

    TRY(record_shown(copy, inputs->hidden, err));
    for (size_t i = 0; i < inputs->git_dirs->count; i++) {
        cover_config(plan, inputs->git_dirs->items[i], "config", &configs);
        cover_config(plan, inputs->git_dirs->items[i], "config.worktree", &configs);
    }
    /* P8: held changes are applied as plain files, so a config would lose its credentials. */
    if (copy->kind == COPY_HELD)
        strlist_free(&configs);
    TRY(protect_all(plan, &inputs->spec->protect, &fixed, err) &&
        add_masks(plan, &inputs->spec->hide, &configs, &masked, err) &&
        hold_places(plan, &fixed, err) && add_whiteouts(plan, &inputs->spec->hide, &masked, err) &&
        adopt_directories(plan, inputs->shared, err));
    if (copy->kind == COPY_OVERLAY && !journal_count(copy))
        index_save_all(copy->directory, inputs->git_dirs);
    if (copy->kind == COPY_HELD)
        return baseline_begin_run(copy, &masked, &fixed, &git_dirs, err);
    AUTO_FREE char *record = copy_path(copy, "git");
    return changes_begin_run(copy, &masked, &fixed, err) &&
           commits_pin(record, pin_git_file, plan, err) && copy_mark_used(copy, err);
}

bool overlay_begin(struct copy **copy, const char *name, struct plan *plan,
                   const struct overlay_inputs *inputs, struct error *err)
{
    AUTO_STRLIST struct strlist roots = {0};
    return choose_roots(plan, inputs->repository, &roots, err) &&
           open_copy(copy, name, COPY_OVERLAY, plan, &roots, inputs->spec->state, err) &&
           overlay_fill(*copy, plan, inputs, err);
}

/* Only the kernel knows which file systems can be layers, so a stage tries the mount and ends. */
static bool try_mount(const struct mount *root, struct error *err)
{
    AUTO_STRLIST struct strlist words = {0};
    AUTO_FD int errors = file_in_memory(SPAN(""), err);
    struct launch launch = {.channel = -1, .errors = errors};
    struct sandbox_msg answer;

    STRLIST_ADD(&words, root->path, root->source);
    bool is_mounted = errors >= 0 && stage_start(STAGE_ENTER, &launch, err) &&
                      sandbox_msg_send_list(
                          launch.channel, (struct sandbox_msg){SANDBOX_MSG_OVERLAY, OVERLAY_PROBE},
                          &words, err) &&
                      sandbox_msg_expect(launch.channel, SANDBOX_MSG_READY, &answer, err);
    file_close(&launch.channel);
    child_kill(launch.pid);
    return is_mounted;
}

bool overlay_try(struct copy **copy, const char *name, struct plan *plan, const char *root,
                 const char *state, struct error *err)
{
    AUTO_STRLIST struct strlist roots = {0};
    STRLIST_ADD(&roots, root);
    TRY(open_copy(copy, name, COPY_HELD, plan, &roots, state, err) &&
        try_mount(plan_mount_over(plan, root), err));
    /* A volatile overlay cannot use its work directory twice. */
    AUTO_FREE char *work = copy_new_work_directory(*copy, 0, err);
    return work != NULL;
}
