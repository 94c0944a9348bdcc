#include "sandbox/view/fs_scan.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>

#include "common/buf.h"
#include "common/file.h"
#include "sandbox/files/tree.h"
#include "sandbox/view/git_paths.h"

#define LISTING_SIZE (64 * KIB)
/* Some file systems round times down this far, so a newer one could stay the same at a change. */
#define CTIME_MARGIN_SECONDS 2

struct walk {
    struct fs_scan *scan;
    const char *root, *home;
    struct strlist directories; /* a queue */
    char *listing;              /* LISTING_SIZE bytes, for getdents64 */
    dev_t device;               /* the last that keeps_ctime has accepted, or 0 */
};

/* The directory that is being read. */
struct directory {
    const char *path;
    int fd;
    bool has_head, has_objects, has_commondir, has_config;
    bool needs_rescan;
};

static bool has(int directory, const char *name)
{
    return faccessat(directory, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

/* A link to a directory above it, such as the whole project, is no setting. */
static void add_link(struct fs_scan *scan, const char *parent, const char *name)
{
    AUTO_FREE char *path = path_join(parent, name);
    AUTO_FREE char *real = realpath(path, NULL);
    if (!real || !path_is_within(parent, real))
        strlist_take(&scan->runnable, TAKE(path));
}

/* Hooks are often links to scripts in the worktree. */
static void add_linked_hooks(struct fs_scan *scan, const char *hooks)
{
    AUTO_DIR DIR *entries = opendir(hooks);
    for (const struct dirent *entry; entries && (entry = readdir(entries));) {
        if (entry->d_type == DT_LNK)
            add_link(scan, hooks, entry->d_name);
    }
}

static void visit_repository(struct walk *walk, const char *path, int directory)
{
    struct fs_scan *scan = walk->scan;
    size_t first = scan->runnable.count;

    STRLIST_ADD(&scan->repositories, path);
    for (const char *const *name = names_git_settings; *name; name++) {
        if (has(directory, *name))
            strlist_take(&scan->runnable, path_join(path, *name));
    }
    git_add_named(&scan->runnable, path, NULL, walk->home);
    /* Among these are `hooks` and what core.hooksPath names. */
    for (size_t i = first, end = scan->runnable.count; i < end; i++)
        add_linked_hooks(scan, scan->runnable.items[i]);
}

static bool has_config_of_git(int directory)
{
    char start[256] = "";
    AUTO_FD int fd = openat(directory, "config", O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    return fd >= 0 && pread(fd, start, sizeof start - 1, 0) > 0 &&
           strstr(start, "[core]\n\trepositoryformatversion = ") == start;
}

/* Git takes any directory with these for a repository, whatever its name. */
static bool is_repository(const struct directory *directory)
{
    if (strcmp(basename(directory->path), ".git") == 0 ||
        (directory->has_head && (directory->has_objects || directory->has_commondir)))
        return true;
    if (!directory->has_commondir && !directory->has_config)
        return false;
    /* An agent can take HEAD away for one run, and put it back in the next. */
    if (directory->has_config && has_config_of_git(directory->fd))
        return true;
    const char *inside = strstr(directory->path, "/.git/");
    return inside && !strstr(inside, "/refs/") && !span_ends_with(span_of(inside), SPAN("/refs"));
}

static void record_signs_of_git(struct directory *directory, const char *name, unsigned type)
{
    directory->has_head |= strcmp(name, "HEAD") == 0;
    directory->has_objects |= strcmp(name, "objects") == 0;
    directory->has_commondir |= strcmp(name, "commondir") == 0;
    directory->has_config |= type != DT_DIR && strcmp(name, "config") == 0;
}

static void visit_file(struct fs_scan *scan, const char *parent, const char *name, unsigned type)
{
    enum name_kind kind = names_kind_in(parent, name);
    if (type == DT_SOCK)
        strlist_take(&scan->sockets, path_join(parent, name));
    else if (kind != NAME_ORDINARY)
        strlist_take(&scan->hidden, path_join(parent, name));
}

static bool is_in_settings(const struct walk *walk, const char *directory)
{
    const char *below = directory + strlen(walk->root);
    return strcmp(basename(directory), ".git") != 0 && names_is_guarded(below);
}

static bool visit_entry(struct walk *walk, struct directory *directory, const char *name,
                        unsigned type, struct error *err)
{
    struct fs_scan *scan = walk->scan;
    const char *parent = directory->path;
    struct stat status;

    if (++scan->entries > FS_SCAN_ENTRIES_MAX)
        return FAIL(err,
                    "%s brings the sandbox to over %d files, too many to search for credentials "
                    "and git hooks; show a smaller directory",
                    walk->root, FS_SCAN_ENTRIES_MAX);
    if (type == DT_UNKNOWN && fstatat(directory->fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0)
        type = IFTODT(status.st_mode);

    record_signs_of_git(directory, name, type);
    directory->needs_rescan |= type != DT_REG || name[0] == '.' || directory->has_config;
    if (name[0] == '.' &&
        (names_is_settings(name) || (type != DT_DIR && strcmp(name, ".git") == 0)))
        strlist_take(&scan->runnable, path_join(parent, name));
    if (type != DT_DIR && strcmp(name, ".git") == 0)
        git_add_named_by_link(&scan->runnable, parent, walk->home);
    if (type == DT_LNK && is_in_settings(walk, parent))
        add_link(scan, parent, name);
    if (type == DT_DIR)
        strlist_take(&walk->directories, path_join(parent, name));
    else
        visit_file(scan, parent, name, type);
    return !scan->on_entry || scan->on_entry(scan->context, parent, directory->fd, name, type, err);
}

/* Not readdir, whose opendir costs three more system calls and a buffer for each directory. */
static bool visit_entries(struct walk *walk, struct directory *directory, struct error *err)
{
    ssize_t size;
    while ((size = getdents64(directory->fd, walk->listing, LISTING_SIZE)) > 0) {
        for (ssize_t at = 0; at < size;) {
            const struct dirent64 *entry = (const void *)(walk->listing + at);
            at += entry->d_reclen;
            if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
                TRY(visit_entry(walk, directory, entry->d_name, entry->d_type, err));
        }
    }
    return size == 0 || errno == ENOENT ||
           FAIL_ERRNO(err, "cannot search %s for credentials and git hooks", directory->path);
}

/* `path` could not be opened, for the reason in errno. */
static bool skip_unreadable(struct walk *walk, const char *path, struct error *err)
{
    struct stat status;
    if (errno == ENOENT || errno == ENOTDIR || errno == ELOOP)
        return true; /* it has been removed or replaced since it was listed */
    if (errno == ENAMETOOLONG)
        return FAIL(err,
                    "%.200s... is nested too deeply to search for credentials and git hooks; "
                    "remove it, or move it higher",
                    path);
    if (errno != EACCES && errno != EPERM)
        return FAIL_ERRNO(err, "cannot search %s for credentials and git hooks", path);
    /* Its owner can change its mode, and whoever may enter it can guess the names in it. */
    if (lstat(path, &status) == 0 && (status.st_uid == geteuid() || access(path, X_OK) == 0))
        STRLIST_ADD(&walk->scan->closed, path);
    return true;
}

static bool can_enter(int directory, const struct stat *status)
{
    return (status->st_uid == geteuid() && (status->st_mode & S_IXUSR)) ||
           faccessat(directory, ".", X_OK, 0) == 0;
}

static bool is_shared(int directory, const struct stat *status)
{
    if (status->st_uid == geteuid())
        return status->st_gid != getegid();
    return (status->st_mode & (S_IWGRP | S_IWOTH)) && faccessat(directory, ".", W_OK, 0) == 0;
}

/* P7: each change to a directory's names or mode sets its ctime, and no agent can set that back. */
static void add_stamp(struct buf *stamp, const char *path, const struct stat *status)
{
    buf_printf(stamp, "%ju %ju %jd.%ld %s", (uintmax_t)status->st_dev, (uintmax_t)status->st_ino,
               (intmax_t)status->st_ctim.tv_sec, status->st_ctim.tv_nsec, path);
}

static bool is_known_as_plain(const struct fs_scan *scan, const char *path)
{
    AUTO_BUF struct buf stamp = {0};
    struct stat status;
    REQUIRE(scan->known && scan->known->count && lstat(path, &status) == 0);
    add_stamp(&stamp, path, &status);
    return table_get(scan->known, buf_span(&stamp));
}

/* P7: some file systems, such as FAT and SSHFS, give a time that an agent can set as the ctime. */
static bool keeps_ctime(struct walk *walk, int directory, const struct stat *status)
{
    struct statfs system;
    if (status->st_dev == walk->device)
        return true;
    REQUIRE(fstatfs(directory, &system) == 0);
    REQUIRE(system.f_type == EXT4_SUPER_MAGIC || system.f_type == XFS_SUPER_MAGIC ||
            system.f_type == BTRFS_SUPER_MAGIC || system.f_type == TMPFS_MAGIC);
    walk->device = status->st_dev;
    return true;
}

static void record_plain(struct fs_scan *scan, const char *path, const struct stat *status)
{
    AUTO_BUF struct buf stamp = {0};
    add_stamp(&stamp, path, status);
    table_put(&scan->plain, buf_span(&stamp), scan);
}

static bool visit(struct walk *walk, const char *path, struct error *err)
{
    struct fs_scan *scan = walk->scan;

    /* Every path that the scan gives must be one that can be opened. */
    if (strlen(path) + 1 + NAME_MAX >= PATH_MAX) {
        errno = ENAMETOOLONG;
        return skip_unreadable(walk, path, err);
    }
    if (is_known_as_plain(scan, path))
        return true;
    AUTO_FD int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0 || !can_enter(fd, &status))
        return skip_unreadable(walk, path, err);

    struct directory directory = {path, fd};
    const bool is_old_enough = status.st_ctim.tv_sec + CTIME_MARGIN_SECONDS < time(NULL);
    const size_t hidden = scan->hidden.count;
    TRY(!scan->on_directory || scan->on_directory(scan->context, path, fd, err));
    TRY(visit_entries(walk, &directory, err));
    if (is_shared(fd, &status))
        STRLIST_ADD(&scan->shared, path);
    if (is_repository(&directory))
        visit_repository(walk, path, fd);
    else if (is_old_enough && !directory.needs_rescan && scan->hidden.count == hidden &&
             keeps_ctime(walk, fd, &status))
        record_plain(scan, path, &status);
    return true;
}

bool fs_scan_tree(struct fs_scan *scan, const char *root, const char *home, struct error *err)
{
    struct stat status;
    if (lstat(root, &status) == 0 && !S_ISDIR(status.st_mode))
        return true;

    AUTO_FREE char *listing = mem_alloc(LISTING_SIZE);
    struct walk walk = {scan, root, home, .listing = listing};
    bool is_whole = true;

    STRLIST_ADD(&walk.directories, root);
    git_add_named_by_user(&scan->runnable, root, home);
    for (size_t next = 0; is_whole && next < walk.directories.count; next++) {
        AUTO_FREE char *path = TAKE(walk.directories.items[next]);
        is_whole = visit(&walk, path, err);
    }
    strlist_free(&walk.directories);
    return is_whole;
}

void fs_scan_free(struct fs_scan *scan)
{
    strlist_free(&scan->runnable);
    strlist_free(&scan->hidden);
    strlist_free(&scan->sockets);
    strlist_free(&scan->closed);
    strlist_free(&scan->shared);
    strlist_free(&scan->repositories);
    table_free(&scan->plain, NULL);
}
