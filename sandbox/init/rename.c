#include "sandbox/init/rename.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <linux/magic.h>
#include <seccomp.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "common/file.h"
#include "common/random.h"
#include "sandbox/workspace/tree.h"

/* Each level holds two descriptors. A deeper tree gets EXDEV, as it would between two disks. */
#define DEPTH_MAX 256
#define SUFFIX_LENGTH 12

static bool rebuild(int parent, const char *name, int depth);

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
    TRY(fstatat(from, name, &status, AT_SYMLINK_NOFOLLOW) == 0);
    if (!S_ISDIR(status.st_mode))
        return renameat2(from, name, to, name, RENAME_NOREPLACE) == 0;

    TRY(open_up(from, name, &status));
    bool is_moved = renameat2(from, name, to, name, RENAME_NOREPLACE) == 0 ||
                    (errno == EXDEV && rebuild(from, name, depth + 1) &&
                     renameat2(from, name, to, name, RENAME_NOREPLACE) == 0);
    restore_mode(is_moved ? to : from, name, &status);
    return is_moved;
}

static bool move_entries(int from, int to, int depth)
{
    AUTO_WORDS struct words names = {0};
    TRY(tree_list(from, &names));
    for (size_t i = 0; i < names.count; i++)
        TRY(move_entry(from, to, names.of[i], depth));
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
    const int flags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
    char suffix[SUFFIX_LENGTH + 1];
    random_text(suffix, SUFFIX_LENGTH);
    AUTO_FREE char *temporary = mem_format(".postern-rename-%s", suffix);

    AUTO_FD int old = openat(parent, name, flags);
    TRY(old >= 0 && mkdirat(parent, temporary, S_IRWXU) == 0);
    AUTO_FD int new = openat(parent, temporary, flags);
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
    TRY(depth < DEPTH_MAX && fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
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

/* Between two mounts EXDEV is the right answer. */
static bool are_in_one_overlay(const struct notify_path *from, const struct notify_path *to)
{
    struct statfs system;
    struct statx a, b;
    return fstatfs(from->directory, &system) == 0 && system.f_type == OVERLAYFS_SUPER_MAGIC &&
           statx(from->directory, "", AT_EMPTY_PATH, STATX_MNT_ID, &a) == 0 &&
           statx(to->directory, "", AT_EMPTY_PATH, STATX_MNT_ID, &b) == 0 &&
           a.stx_mnt_id == b.stx_mnt_id;
}

bool rename_handle(const struct seccomp_notif *call, int listener)
{
    (void)listener;
    AUTO(notify_path_free) struct notify_path from = NOTIFY_PATH_EMPTY;
    AUTO(notify_path_free) struct notify_path to = NOTIFY_PATH_EMPTY;
    const __u64 *given = call->data.args;
    bool has_at = call->data.nr != SCMP_SYS(rename);
    unsigned flags = call->data.nr == SCMP_SYS(renameat2) ? (unsigned)given[4] : 0;
    bool swaps = flags & RENAME_EXCHANGE;

    TRY(notify_resolve(call, has_at ? (int)given[0] : AT_FDCWD, given[has_at ? 1 : 0], &from));
    TRY(swaps || is_directory(&from));
    TRY(notify_resolve(call, has_at ? (int)given[2] : AT_FDCWD, given[has_at ? 3 : 1], &to));
    TRY(are_in_one_overlay(&from, &to));

    /* Only trying tells whether a lower layer has a part in the directory. */
    if (renameat2(from.directory, from.name, to.directory, to.name, flags) == 0)
        return true;
    TRY(errno == EXDEV);
    if (is_directory(&from))
        rebuild(from.directory, from.name, 0);
    if (swaps && is_directory(&to))
        rebuild(to.directory, to.name, 0);
    /* The caller's own call follows, so its result and its errors are the kernel's. */
    return false;
}
