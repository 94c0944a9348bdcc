#include "sandbox/init/file_calls.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <linux/magic.h>
#include <seccomp.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "common/file.h"
#include "common/random.h"
#include "sandbox/files/file_names.h"
#include "sandbox/files/sysfile.h"
#include "sandbox/files/tree.h"
#include "sandbox/init/domain.h"
#include "sandbox/init/write_tracker.h"

/* Each level holds two descriptors. A deeper tree gets EXDEV, as it would between two disks. */
#define DEPTH_MAX 256
#define SUFFIX_LENGTH 12

#define DIRECTORY_FLAGS (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

/*
 * Renaming a directory in a private copy. Without root, overlayfs answers EXDEV for a directory
 * that a lower layer has a part in, which `git mv` and most languages' libraries take as a failure
 * (P8). So init first rebuilds such a directory in the upper layer, under the same name.
 */

static bool rebuild(int parent, const char *name, int depth);

static char *temporary_name(const char *use)
{
    char suffix[SUFFIX_LENGTH + 1];
    random_text(suffix, SUFFIX_LENGTH);
    return mem_format(".postern-%s-%s", use, suffix);
}

/* A directory must be writable to change its parent, or to have its entries moved. */
static bool open_up(int parent, const char *name, const struct stat *status)
{
    return (status->st_mode & S_IRWXU) == S_IRWXU ||
           fchmodat(parent, name, (status->st_mode & ALLPERMS) | S_IRWXU, 0) == 0;
}

static bool restore_mode(int parent, const char *name, const struct stat *status)
{
    return (status->st_mode & S_IRWXU) == S_IRWXU ||
           fchmodat(parent, name, status->st_mode & ALLPERMS, 0) == 0;
}

/* The kernel copies a file up as it renames it. */
static bool move_entry(int from, int to, const char *name, int depth)
{
    struct stat status;
    REQUIRE(fstatat(from, name, &status, AT_SYMLINK_NOFOLLOW) == 0);
    if (!S_ISDIR(status.st_mode))
        return renameat2(from, name, to, name, RENAME_NOREPLACE) == 0;

    REQUIRE(open_up(from, name, &status));
    bool is_moved = renameat2(from, name, to, name, RENAME_NOREPLACE) == 0 ||
                    (errno == EXDEV && rebuild(from, name, depth + 1) &&
                     renameat2(from, name, to, name, RENAME_NOREPLACE) == 0);
    restore_mode(is_moved ? to : from, name, &status);
    return is_moved;
}

static bool move_entries(int from, int to, int depth)
{
    AUTO_STRLIST struct strlist names = {0};
    REQUIRE(strlist_read_directory(from, &names));
    for (size_t i = 0; i < names.count; i++)
        REQUIRE(move_entry(from, to, names.items[i], depth));
    return true;
}

/* Access control lists are among them. Those that the kernel keeps for itself are refused. */
static void copy_attributes(int from, int to)
{
    AUTO_FREE char *names = mem_alloc(XATTR_LIST_MAX);
    ssize_t size = flistxattr(from, names, XATTR_LIST_MAX);
    for (ssize_t at = 0; at < size; at += (ssize_t)strlen(names + at) + 1) {
        AUTO_FREE char *value = mem_alloc(XATTR_SIZE_MAX);
        ssize_t length = fgetxattr(from, names + at, value, XATTR_SIZE_MAX);
        if (length >= 0)
            fsetxattr(to, names + at, value, (size_t)length, 0);
    }
}

/* Moves all entries to a new directory, and that over the old one; or else moves them back. */
static bool replace(int parent, const char *name, const struct stat *status, int depth)
{
    AUTO_FREE char *temporary = temporary_name("rename");
    AUTO_FD int old = openat(parent, name, DIRECTORY_FLAGS);
    REQUIRE(old >= 0 && mkdirat(parent, temporary, S_IRWXU) == 0);
    AUTO_FD int new = openat(parent, temporary, DIRECTORY_FLAGS);
    if (new < 0 || !move_entries(old, new, depth) ||
        renameat(parent, temporary, parent, name) < 0) {
        move_entries(new, old, depth);
        unlinkat(parent, temporary, AT_REMOVEDIR);
        return false;
    }
    copy_attributes(old, new);
    fchmod(new, status->st_mode & ALLPERMS);
    futimens(new, (struct timespec[]){status->st_atim, status->st_mtim});
    return true;
}

/* Whether or not it succeeds, the tree has the same paths afterwards (P8). */
static bool rebuild(int parent, const char *name, int depth)
{
    struct stat status;
    REQUIRE(depth < DEPTH_MAX && fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
            open_up(parent, name, &status));
    if (replace(parent, name, &status, depth))
        return true;
    restore_mode(parent, name, &status);
    return false;
}

static bool is_directory(const struct notify_path *path)
{
    struct stat status;
    return fstatat(path->directory, path->name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
           S_ISDIR(status.st_mode);
}

/* 0 if it cannot be told. */
static uint64_t mount_of(int parent, const char *name)
{
    struct statx status;
    return statx(parent, name, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW, STATX_MNT_ID, &status) == 0
               ? status.stx_mnt_id
               : 0;
}

static bool is_in_overlay(int directory)
{
    struct statfs system;
    return fstatfs(directory, &system) == 0 && system.f_type == OVERLAYFS_SUPER_MAGIC;
}

/* The mount of the outermost overlay at or above the directory, or 0. */
static uint64_t overlay_around(int directory)
{
    AUTO_FD int at = fcntl(directory, F_DUPFD_CLOEXEC, 0);
    uint64_t found = 0, root = mount_of(AT_FDCWD, "/"), mount;
    /* The sandbox's root is a tmpfs. */
    for (int depth = 0; depth < PATH_MAX && (mount = mount_of(at, "")) && mount != root; depth++) {
        AUTO_FD int below = file_take(&at);
        found = is_in_overlay(below) ? mount : found;
        at = openat(below, "..", O_PATH | O_CLOEXEC);
    }
    return found;
}

/* The reasons why a tree cannot be moved entry by entry. */
enum obstacle {
    OBSTACLE_MOUNT = 1,
    OBSTACLE_HIDDEN_NAME = 2,
};

/* `path` ends with `name`, and has enough before it to tell a hidden name. */
static unsigned find_obstacles(int parent, const char *name, const char *path, int depth)
{
    AUTO_STRLIST struct strlist names = {0};
    uint64_t mount = mount_of(parent, name);
    if (mount && mount != mount_of(parent, ""))
        return OBSTACLE_MOUNT;
    AUTO_FD int directory = openat(parent, name, DIRECTORY_FLAGS);
    if (directory < 0 || depth >= DEPTH_MAX || !strlist_read_directory(directory, &names))
        return names_is_hidden(path) ? OBSTACLE_HIDDEN_NAME : 0;

    unsigned found = 0;
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *below = tree_join(path, names.items[i]);
        found |= find_obstacles(directory, names.items[i], below, depth + 1);
    }
    return found;
}

/*
 * Whether a lower layer has a part in the directory, which only trying tells. The target is not
 * empty, so the try fails either way, and the caller's own rights decide the rename itself.
 */
static bool needs_rebuild(const struct notify_path *path)
{
    AUTO_FREE char *target = temporary_name("rename");
    AUTO_FREE char *filler = tree_join(target, "filler");

    REQUIRE(is_directory(path) && mkdirat(path->directory, target, S_IRWXU) == 0);
    bool is_refused = mkdirat(path->directory, filler, S_IRWXU) == 0 &&
                      renameat(path->directory, path->name, path->directory, target) < 0 &&
                      errno == EXDEV;
    unlinkat(path->directory, filler, AT_REMOVEDIR);
    unlinkat(path->directory, target, AT_REMOVEDIR);
    return is_refused;
}

/*
 * Gives 0 or an errno for the caller. With EXDEV, `mv` would copy a mount's files and then delete
 * them, so that is EBUSY, as for the mount itself (P8).
 */
static int prepare(const struct notify_path *path)
{
    if (!needs_rebuild(path))
        return 0;
    if (find_obstacles(path->directory, path->name, path->name, 0) & OBSTACLE_MOUNT)
        return EBUSY;
    rebuild(path->directory, path->name, 0);
    return 0;
}

/* It fails at a special file, and at a directory that could not be emptied afterwards. */
static bool copy_tree(int from, const char *from_name, int to, const char *to_name, int depth)
{
    AUTO_STRLIST struct strlist names = {0};
    struct stat status;

    REQUIRE(fstatat(from, from_name, &status, AT_SYMLINK_NOFOLLOW) == 0);
    if (!S_ISDIR(status.st_mode))
        return tree_copy_file(from, from_name, to, to_name);
    REQUIRE(depth < DEPTH_MAX && status.st_uid == geteuid() && mkdirat(to, to_name, S_IRWXU) == 0);
    AUTO_FD int old = openat(from, from_name, DIRECTORY_FLAGS);
    AUTO_FD int new = openat(to, to_name, DIRECTORY_FLAGS);
    REQUIRE(old >= 0 && new >= 0 && strlist_read_directory(old, &names));
    for (size_t i = 0; i < names.count; i++)
        REQUIRE(copy_tree(old, names.items[i], new, names.items[i], depth + 1));
    copy_attributes(old, new);
    return fchmod(new, status.st_mode & ALLPERMS) == 0 &&
           futimens(new, (struct timespec[]){status.st_atim, status.st_mtim}) == 0;
}

/* Puts `copy` in the target's place and takes the source away, or does neither (P8). */
static int exchange(const struct notify_path *from, const char *copy, const struct notify_path *to,
                    unsigned flags)
{
    AUTO_FREE char *moved = temporary_name("rename");
    struct error ignored;

    if (is_in_overlay(from->directory))
        prepare(from);
    if (renameat(from->directory, from->name, from->directory, moved) < 0)
        return errno;
    int cause = renameat2(to->directory, copy, to->directory, to->name, flags) < 0 ? errno : 0;
    if (cause)
        renameat(from->directory, moved, from->directory, from->name);
    else
        (void)!tree_remove(from->directory, moved, &ignored);
    return cause;
}

/* Gives 0 or an errno for the caller. */
static int move_across(const struct notify_path *from, const struct notify_path *to, unsigned flags)
{
    AUTO_FREE char *copy = temporary_name("rename");
    AUTO_FREE char *directory = sysfile_path_of(to->directory);
    struct error ignored;

    if (faccessat(from->directory, from->name, F_OK, AT_SYMLINK_NOFOLLOW) < 0)
        return errno;
    AUTO_FREE char *target = tree_join(directory, to->name);
    unsigned obstacles = find_obstacles(from->directory, from->name, target, 0);
    if ((obstacles & OBSTACLE_MOUNT) || strcmp(from->name, ".") == 0 ||
        strcmp(from->name, "..") == 0)
        return EBUSY;
    /* The watcher would take a hidden file that init makes for the user's, and freeze the run. */
    if (domain_has_any() || (obstacles && !is_in_overlay(to->directory)))
        return EXDEV;

    int cause = copy_tree(from->directory, from->name, to->directory, copy, 0)
                    ? exchange(from, copy, to, flags)
                    : EXDEV;
    if (cause)
        (void)!tree_remove(to->directory, copy, &ignored);
    return cause;
}

/* Gives true, for a handler to return. */
static bool answer(const struct seccomp_notif *call, int listener, int cause)
{
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND,
          &(struct seccomp_notif_resp){call->id, .error = -cause});
    return true;
}

static bool decode(const struct seccomp_notif *call, struct notify_path *from,
                   struct notify_path *to, unsigned *flags)
{
    const __u64 *given = call->data.args;
    bool has_at = call->data.nr != SCMP_SYS(rename);
    *flags = call->data.nr == SCMP_SYS(renameat2) ? (unsigned)given[4] : 0;
    return notify_resolve(call, has_at ? (int)given[0] : AT_FDCWD, given[has_at ? 1 : 0], from) &&
           notify_resolve(call, has_at ? (int)given[2] : AT_FDCWD, given[has_at ? 3 : 1], to);
}

bool rename_handle(const struct seccomp_notif *call, int listener)
{
    AUTO(notify_path_free) struct notify_path from = NOTIFY_PATH_EMPTY;
    AUTO(notify_path_free) struct notify_path to = NOTIFY_PATH_EMPTY;
    unsigned flags;

    REQUIRE(decode(call, &from, &to, &flags) && is_in_overlay(from.directory) &&
            mount_of(from.directory, "") == mount_of(to.directory, ""));
    int cause = prepare(&from);
    if (!cause && (flags & RENAME_EXCHANGE))
        cause = prepare(&to);
    /* The caller's own call follows, so its result and its errors are the kernel's. */
    return cause && answer(call, listener, cause);
}

static bool is_guarded(int directory)
{
    AUTO_FREE char *path = sysfile_path_of(directory);
    return path[0] && names_is_guarded(path + 1);
}

/* Whether it is only Postern's mounts that separate the two directories. */
static bool are_in_one_tree(int from, int to)
{
    uint64_t overlay = overlay_around(from);
    return (overlay && overlay == overlay_around(to)) || is_guarded(from) || is_guarded(to);
}

bool rename_handle_across(const struct seccomp_notif *call, int listener)
{
    AUTO(notify_path_free) struct notify_path from = NOTIFY_PATH_EMPTY;
    AUTO(notify_path_free) struct notify_path to = NOTIFY_PATH_EMPTY;
    unsigned flags;

    return decode(call, &from, &to, &flags) && !(flags & ~RENAME_NOREPLACE) &&
           mount_of(from.directory, "") != mount_of(to.directory, "") &&
           are_in_one_tree(from.directory, to.directory) &&
           answer(call, listener, move_across(&from, &to, flags));
}

/*
 * Git's hard links in a private copy. Linking a file copies it up, and without root overlayfs then
 * gives it another inode number. A local `git clone` takes that for an attack and dies (P8). It
 * copies the file instead if the link fails, so init makes such a link fail.
 */

static bool is_git(const struct seccomp_notif *call)
{
    AUTO_FREE char *name = sysfile_readf("/proc/%u/comm", call->pid);
    return strcmp(name, "git") == 0;
}

bool link_handle(const struct seccomp_notif *call, int listener)
{
    AUTO(notify_path_free) struct notify_path from = NOTIFY_PATH_EMPTY;
    const __u64 *given = call->data.args;
    bool has_at = call->data.nr == SCMP_SYS(linkat);

    struct stat before, after;

    /* Other programs, such as ln, have nothing to fall back on. */
    REQUIRE(is_git(call) && !(has_at && (int)given[4]));
    REQUIRE(notify_resolve(call, has_at ? (int)given[0] : AT_FDCWD, given[has_at ? 1 : 0], &from) &&
            is_in_overlay(from.directory));
    /* Only trying tells whether the file is in a lower layer. The real call is the caller's. */
    AUTO_FREE char *test_name = temporary_name("link");
    REQUIRE(fstatat(from.directory, from.name, &before, AT_SYMLINK_NOFOLLOW) == 0 &&
            linkat(from.directory, from.name, from.directory, test_name, 0) == 0);
    bool has_changed = fstatat(from.directory, test_name, &after, AT_SYMLINK_NOFOLLOW) == 0 &&
                       (after.st_ino != before.st_ino || after.st_dev != before.st_dev);
    unlinkat(from.directory, test_name, 0);

    return has_changed && answer(call, listener, EXDEV);
}

/*
 * The kernel refuses to remove a mount point, which would leave `rm -rf` and `git clean` half done
 * at each private copy of a guarded file (P8). Only the launcher, outside, can remove one.
 */

static bool is_mount_point(int directory, const char *name, struct statx *status)
{
    return statx(directory, name, AT_SYMLINK_NOFOLLOW, STATX_TYPE, status) == 0 &&
           (status->stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

/* Whether it would be empty if .claude/worktrees, a mount that stays, had been removed. */
static bool is_emptied(const struct notify_path *path)
{
    AUTO_FD int fd = tree_open(path->directory, path->name, O_PATH | O_DIRECTORY);
    AUTO_STRLIST struct strlist names = {0};

    REQUIRE(fd >= 0 && faccessat(fd, ".", W_OK, 0) == 0 && strlist_read_directory(fd, &names));
    return !names.count ||
           (names.count == 1 && is_mount_point(fd, names.items[0], &(struct statx){0}) &&
            strcmp(names.items[0], "worktrees") == 0 && tree_is_empty(fd, names.items[0]));
}

bool remove_handle(const struct seccomp_notif *call, int listener)
{
    (void)listener;
    AUTO(notify_path_free) struct notify_path path = NOTIFY_PATH_EMPTY;
    const __u64 *given = call->data.args;
    bool has_at = call->data.nr == SCMP_SYS(unlinkat);
    bool is_rmdir = has_at ? (int)given[2] == AT_REMOVEDIR : call->data.nr == SCMP_SYS(rmdir);
    struct statx status;

    REQUIRE(notify_resolve(call, has_at ? (int)given[0] : AT_FDCWD, given[has_at ? 1 : 0], &path));
    write_tracker_record_removal(&path);
    REQUIRE(is_mount_point(path.directory, path.name, &status) &&
            S_ISDIR(status.stx_mode) == is_rmdir && (!is_rmdir || is_emptied(&path)));
    /*
     * Git ignores empty directories, so it may be told that a mount point was removed. Other
     * programs get the kernel's error: `cp -r new .claude` would copy into it.
     */
    return write_tracker_ask_removal(&path) || (is_rmdir && is_git(call));
}
