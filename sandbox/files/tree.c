#include "sandbox/files/tree.h"

#include <errno.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "common/random.h"
#include "sandbox/files/path.h"

#define COPY_DEPTH_MAX 256
/* How many directories a removal holds open. */
#define REMOVE_DEPTH_MAX 64

int tree_open(int top, const char *path, int flags)
{
    struct open_how how = {
        .flags = (unsigned)(flags | O_CLOEXEC | (flags & O_PATH ? 0 : O_NONBLOCK | O_NOCTTY)),
        .resolve = RESOLVE_NO_SYMLINKS | (path[0] == '/' ? 0 : RESOLVE_BENEATH),
    };
    return (int)syscall(SYS_openat2, top, path[0] ? path : ".", &how, sizeof how);
}

int tree_open_parent(int top, const char *path, const char **name)
{
    const char *slash = strrchr(path, '/');
    AUTO_FREE char *parent = span_dup(span_make(path, slash ? (size_t)(slash + 1 - path) : 0));
    *name = !path[0] || strcmp(path, "/") == 0 ? "." : slash ? slash + 1 : path;
    return tree_open(top, parent, O_PATH | O_DIRECTORY);
}

char *tree_join(const char *directory, const char *name)
{
    return mem_format("%s%s%s", directory, directory[0] && name[0] ? "/" : "", name);
}

bool tree_stat(const char *path, struct stat *status)
{
    const char *name;
    AUTO_FD int parent = tree_open_parent(AT_FDCWD, path, &name);
    return parent >= 0 && fstatat(parent, name, status, AT_SYMLINK_NOFOLLOW) == 0;
}

bool tree_exists(const char *path)
{
    return tree_stat(path, &(struct stat){0});
}

bool tree_has(const char *directory, const char *name)
{
    AUTO_FREE char *path = path_join(directory, name);
    return access(path, F_OK) == 0;
}

bool tree_read_at(int top, const char *path, size_t limit, struct buf *out)
{
    struct error ignored;
    AUTO_FD int fd = tree_open(top, path, O_RDONLY);
    return fd >= 0 && file_read_fd(fd, limit, out, &ignored);
}

bool tree_read_regular(const char *path, size_t limit, struct buf *out)
{
    struct error ignored;
    struct stat status;
    AUTO_FD int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    return fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
           (size_t)status.st_size <= limit && file_read_fd(fd, limit, out, &ignored);
}

bool tree_read_small(const char *path, struct buf *out)
{
    return tree_read_regular(path, TREE_SMALL_FILE_MAX, out);
}

bool tree_read_link(int directory, const char *name, struct buf *out)
{
    ssize_t size = readlinkat(directory, name, buf_reserve(out, PATH_MAX), PATH_MAX);
    buf_commit(out, (size_t)MAX(size, 0));
    return size >= 0;
}

bool tree_is_opaque(const char *directory)
{
    char value = 0;
    return lgetxattr(directory, TREE_OPAQUE, &value, 1) == 1 && value == 'y';
}

bool tree_list_at(const char *path, struct strlist *names)
{
    AUTO_FD int fd = tree_open(AT_FDCWD, path, O_PATH | O_DIRECTORY);
    return fd >= 0 && strlist_read_directory(fd, names);
}

/* NOLINTNEXTLINE(misc-no-recursion): PATH_MAX bounds it. */
bool tree_list_all(const char *path, struct strlist *paths)
{
    AUTO_STRLIST struct strlist names = {0};
    struct stat status;

    if (!tree_stat(path, &status))
        return errno == ENOENT || errno == ENOTDIR || errno == ELOOP;
    STRLIST_ADD(paths, path);
    bool is_whole = !S_ISDIR(status.st_mode) || tree_list_at(path, &names);
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *below = tree_join(path, names.items[i]);
        is_whole &= tree_list_all(below, paths);
    }
    return is_whole;
}

bool tree_is_git_dir(const char *path)
{
    return tree_has(path, "HEAD") && tree_has(path, "objects") && tree_has(path, "refs");
}

bool tree_make_readable(const char *path, struct stat *status)
{
    REQUIRE(lstat(path, status) == 0);
    mode_t needed = S_ISDIR(status->st_mode)   ? S_IRUSR | S_IXUSR
                    : S_ISREG(status->st_mode) ? S_IRUSR
                                               : 0;
    if ((status->st_mode & needed) == needed)
        return true;
    return fchmodat(AT_FDCWD, path, (status->st_mode & ALLPERMS) | needed, AT_SYMLINK_NOFOLLOW) ==
               0 &&
           lstat(path, status) == 0;
}

/* Copies only the ranges with data, because an agent can make a sparse file of terabytes. */
static bool copy_data(int from, int to, off_t size)
{
    for (off_t at = 0; (at = lseek(from, at, SEEK_DATA)) >= 0;) {
        off_t end = lseek(from, at, SEEK_HOLE);
        REQUIRE(end >= 0 && lseek(to, at, SEEK_SET) >= 0);
        while (at < end)
            REQUIRE(sendfile(to, from, &at, (size_t)(end - at)) > 0);
    }
    return errno == ENXIO && ftruncate(to, size) == 0;
}

bool tree_copy_file(int from, const char *from_name, int to, const char *to_name)
{
    struct stat status;
    REQUIRE(fstatat(from, from_name, &status, AT_SYMLINK_NOFOLLOW) == 0);

    if (S_ISLNK(status.st_mode)) {
        char target[PATH_MAX] = "";
        REQUIRE(readlinkat(from, from_name, target, sizeof target - 1) >= 0 &&
                symlinkat(target, to, to_name) == 0);
    } else {
        errno = EINVAL;
        REQUIRE(S_ISREG(status.st_mode));
        AUTO_FD int in = openat(from, from_name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
        REQUIRE(in >= 0);
        AUTO_FD int out = openat(to, to_name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        REQUIRE(out >= 0 && copy_data(in, out, status.st_size) &&
                fchmod(out, status.st_mode & ACCESSPERMS) == 0);
    }
    const struct timespec times[] = {status.st_atim, status.st_mtim};
    return utimensat(to, to_name, times, AT_SYMLINK_NOFOLLOW) == 0;
}

bool tree_copy_owner(int directory, const char *name, const struct stat *model)
{
    uid_t owner = geteuid() == 0 ? model->st_uid : (uid_t)-1;
    return fchownat(directory, name, owner, model->st_gid, AT_SYMLINK_NOFOLLOW) == 0 ||
           errno == EPERM || errno == EINVAL;
}

bool tree_back_up(int from, const char *from_name, int to, const char *to_name, bool *is_copy)
{
    struct stat status;
    REQUIRE(fstatat(from, from_name, &status, AT_SYMLINK_NOFOLLOW) == 0);
    if (status.st_nlink == 1 && linkat(from, from_name, to, to_name, 0) == 0)
        return true;
    *is_copy = true;
    return tree_copy_file(from, from_name, to, to_name) && tree_copy_owner(to, to_name, &status) &&
           (S_ISLNK(status.st_mode) || fchmodat(to, to_name, status.st_mode & ALLPERMS, 0) == 0);
}

bool tree_back_up_all(const char *path, const char *kept, struct error *err)
{
    AUTO_STRLIST struct strlist paths = {0};

    if (!tree_list_all(path, &paths))
        return FAIL(err, "cannot read all of %s; make its directories readable", path);
    for (size_t i = 0; i < paths.count; i++) {
        AUTO_FREE char *to = mem_format("%s%s", kept, paths.items[i] + strlen(path));
        AUTO_FREE char *above = path_parent(to);
        const char *name;
        AUTO_FD int parent = tree_open_parent(AT_FDCWD, paths.items[i], &name);
        struct stat status = {0};
        bool is_copy;
        bool is_directory = tree_stat(paths.items[i], &status) && S_ISDIR(status.st_mode);
        /* A pipe or a socket, such as that of git's fsmonitor, holds no work. */
        if (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode))
            continue;
        TRY(file_make_directory(is_directory ? to : above, 0700, err));
        if (!is_directory && !tree_exists(to) &&
            !tree_back_up(parent, name, AT_FDCWD, to, &is_copy))
            return FAIL_ERRNO(err, "cannot keep %s in %s", paths.items[i], to);
    }
    return true;
}

bool tree_set_time(int directory, const char *name, uint64_t modified)
{
    const struct timespec times[] = {
        {.tv_nsec = UTIME_NOW},
        {(time_t)(modified / 1000000000), (long)(modified % 1000000000)},
    };
    return utimensat(directory, name, times, AT_SYMLINK_NOFOLLOW) == 0;
}

/* A directory that lies too deep is moved up into `top`, for a later pass. */
/* NOLINTNEXTLINE(misc-no-recursion): REMOVE_DEPTH_MAX bounds it. */
static bool remove_entry(int top, int directory, const char *name, int depth)
{
    if (unlinkat(directory, name, 0) == 0 || errno == ENOENT)
        return true;
    REQUIRE(errno == EISDIR);
    /* EPERM means that the directory is another user's. We may still be able to empty it. */
    REQUIRE(fchmodat(directory, name, S_IRWXU, AT_SYMLINK_NOFOLLOW) == 0 || errno == EPERM);
    if (depth == REMOVE_DEPTH_MAX) {
        char moved[32];
        random_hex(moved, sizeof moved - 1);
        return renameat(directory, name, top, moved) == 0;
    }

    AUTO_FD int fd = openat(directory, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    REQUIRE(fd >= 0);
    for (bool is_empty = false; !is_empty;) {
        AUTO_STRLIST struct strlist names = {0};
        REQUIRE(strlist_read_directory(fd, &names));
        for (size_t i = 0; i < names.count; i++)
            REQUIRE(remove_entry(depth ? top : fd, fd, names.items[i], depth + 1));
        is_empty = depth > 0 || names.count == 0;
    }
    return unlinkat(directory, name, AT_REMOVEDIR) == 0;
}

bool tree_remove(int directory, const char *name, struct error *err)
{
    return remove_entry(-1, directory, name, 0) || FAIL_ERRNO(err, "cannot remove %s", name);
}

bool tree_sync(const char *directory, struct error *err)
{
    AUTO_FD int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return (fd >= 0 && syncfs(fd) == 0) ||
           FAIL_ERRNO(err, "cannot write %s to the disk", directory);
}

bool tree_is_empty(int parent, const char *path)
{
    AUTO_FD int directory = openat(parent, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_DIR DIR *entries = directory < 0 ? NULL : fdopendir(directory);
    REQUIRE(entries);
    file_take(&directory);
    int count = 0; /* with "." and ".." */
    while (count <= 2 && readdir(entries))
        count++;
    return count == 2;
}

void tree_make_writable(int directory)
{
    AUTO_FREE char *path = mem_format("/proc/self/fd/%d", directory);
    struct stat status;
    if (access(path, W_OK) < 0 && fstat(directory, &status) == 0)
        chmod(path, (status.st_mode & ALLPERMS) | S_IRWXU);
}

/* NOLINTNEXTLINE(misc-no-recursion): the path gets shorter. */
char *tree_resolve_parent(const char *path)
{
    AUTO_FREE char *parent = path_parent(path);
    AUTO_FREE char *real = realpath(parent, NULL) ?: tree_resolve_parent(parent);
    const char *name = basename(path);
    if (strcmp(name, "..") == 0)
        return path_parent(real);
    return !name[0] || strcmp(name, ".") == 0 ? TAKE(real)
                                              : mem_format("%s/%s", real[1] ? real : "", name);
}

char *tree_resolve(const char *path)
{
    return realpath(path, NULL) ?: tree_resolve_parent(path);
}

bool tree_is_among(const char *real, const struct strlist *paths)
{
    for (size_t i = 0; i < paths->count; i++) {
        AUTO_FREE char *other = realpath(paths->items[i], NULL);
        if (strcmp(other ?: paths->items[i], real) == 0)
            return true;
    }
    return false;
}

static char *follow_once(const char *path)
{
    char text[PATH_MAX] = "";
    if (readlink(path, text, sizeof text - 1) <= 0)
        return NULL;
    AUTO_FREE char *directory = path_parent(path);
    AUTO_FREE char *target = path_join(directory, text);
    AUTO_FREE char *parent = path_parent(target);
    AUTO_FREE char *real_parent = realpath(parent, NULL);
    return path_join(real_parent ?: parent, basename(target));
}

char *tree_link_target(const char *path)
{
    AUTO_FREE char *target = follow_once(path);
    if (!target)
        return NULL;
    char *real = realpath(path, NULL);
    if (real)
        return real;
    /* P1: a write through a dangling chain makes the file at its end. */
    for (int links = 1; links < FILE_LINKS_MAX; links++) {
        char *next = follow_once(target);
        if (!next)
            break;
        mem_free(target);
        target = next;
    }
    return TAKE(target);
}

/*
 * A file's further names become hard links, and holes stay holes, so the copy takes no more room
 * than the original. `copies` has the path of the first copy of each such file.
 */
static bool copy_or_link(int from, int to, const char *path, const struct stat *status,
                         struct table *copies)
{
    const uint64_t identity[] = {status->st_dev, status->st_ino};
    const char *name = basename(path), *first = table_get(copies, TABLE_KEY(identity));
    if (first)
        return linkat(AT_FDCWD, first, to, name, 0) == 0;
    REQUIRE(tree_copy_file(from, name, to, name));
    if (status->st_nlink > 1)
        table_put(copies, TABLE_KEY(identity), mem_strdup(path));
    return true;
}

/* Leaves out special files, and directories that are empty without them. */
// NOLINTNEXTLINE(misc-no-recursion): it goes COPY_DEPTH_MAX deep
static bool copy_entry(int from, int to, const char *path, struct table *copies, unsigned depth)
{
    const char *name = basename(path);
    struct stat status;
    REQUIRE(fstatat(from, name, &status, AT_SYMLINK_NOFOLLOW) == 0);
    /* The agent may have made it unreadable, even to its owner. */
    mode_t needed = S_ISDIR(status.st_mode) ? S_IRUSR | S_IXUSR : S_IRUSR;
    REQUIRE((status.st_mode & needed) == needed ||
            fchmodat(from, name, status.st_mode | needed, 0) == 0);
    if (!S_ISDIR(status.st_mode))
        return !(S_ISREG(status.st_mode) || S_ISLNK(status.st_mode)) ||
               copy_or_link(from, to, path, &status, copies);

    errno = ELOOP;
    REQUIRE(depth < COPY_DEPTH_MAX && mkdirat(to, name, 0755) == 0);
    AUTO_FD int source = tree_open(from, name, O_RDONLY | O_DIRECTORY);
    AUTO_FD int target = tree_open(to, name, O_RDONLY | O_DIRECTORY);
    AUTO_STRLIST struct strlist names = {0};
    bool is_whole = source >= 0 && target >= 0 && strlist_read_directory(source, &names);
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *below = tree_join(path, names.items[i]);
        is_whole &= copy_entry(source, target, below, copies, depth + 1);
    }
    int cause = errno;
    unlinkat(to, name, AT_REMOVEDIR);
    errno = cause;
    return is_whole;
}

bool tree_copy(int from, const char *name, const char *directory, struct table *copies)
{
    AUTO_FD int to = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_FREE char *path = tree_join(directory, name);
    return to >= 0 && copy_entry(from, to, path, copies, 0);
}

void tree_remove_empty(const char *directory, const char *top)
{
    AUTO_FREE char *path = mem_strdup(directory);
    while (path_is_within(path, top) && rmdir(path) == 0)
        *strrchr(path, '/') = '\0';
}

/* Home directories. */

/* P8: what is in the way is renamed, not removed, since it may be work or hold a mount. */
static bool move_aside(int directory, const char *name)
{
    char suffix[9];
    random_hex(suffix, sizeof suffix - 1);
    AUTO_FREE char *aside = mem_format("%.200s.moved-%s", name, suffix);
    return renameat(directory, name, directory, aside) == 0;
}

/* Opens the entry as a directory that we can change, whatever was there; or gives -1. */
static int enter_directory(int parent, const char *name)
{
    struct stat status = {0};
    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
        (S_ISLNK(status.st_mode) ? unlinkat(parent, name, 0) == 0
                                 : !S_ISDIR(status.st_mode) && move_aside(parent, name)))
        mkdirat(parent, name, S_IRWXU);
    else if ((status.st_mode & S_IRWXU) != S_IRWXU)
        (void)!fchmodat(parent, name, status.st_mode | S_IRWXU, AT_SYMLINK_NOFOLLOW);
    return openat(parent, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

/* Gives the directory that holds `path`, or -1. */
static int make_parent_in_home(const char *home, const char *path)
{
    AUTO_FD int directory = open(home, O_PATH | O_DIRECTORY | O_CLOEXEC);
    for (struct span rest = span_of(path); directory >= 0;) {
        AUTO_FREE char *name = span_dup(span_take_until(&rest, '/'));
        if (!rest.len)
            return file_take(&directory);
        AUTO_FD int above = directory;
        directory = enter_directory(above, name);
    }
    return -1;
}

bool home_prepare_path(const char *home, const char *path, struct error *err)
{
    const char *name = basename(path);
    AUTO_FD int directory = make_parent_in_home(home, path);
    struct stat status;
    return (directory >= 0 && (fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
                               !S_ISLNK(status.st_mode) || unlinkat(directory, name, 0) == 0)) ||
           FAIL_ERRNO(err, "cannot make room for %s in %s", path, home);
}

bool home_make_directory(const char *home, const char *path, struct error *err)
{
    AUTO_FREE char *below = tree_join(path, "any");
    AUTO_FD int directory = make_parent_in_home(home, below);
    return directory >= 0 || FAIL_ERRNO(err, "cannot make %s in %s", path, home);
}

bool home_put(const char *home, const char *path, struct span contents, bool is_executable,
              struct error *err)
{
    const char *name = basename(path);
    char temporary[sizeof ".postern-" + 16] = ".postern-";
    random_hex(temporary + strlen(temporary), 16);
    AUTO_FD int directory = make_parent_in_home(home, path);
    AUTO_FD int file = directory < 0
                           ? -1
                           : openat(directory, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                                    is_executable ? 0700 : 0600);

    if (file >= 0 && file_write_fd(file, contents, err) &&
        (renameat(directory, temporary, directory, name) == 0 ||
         (errno == EISDIR && move_aside(directory, name) &&
          renameat(directory, temporary, directory, name) == 0)))
        return true;
    error_format_errno(err, "cannot write ~/%s in the sandbox", path);
    if (file >= 0)
        unlinkat(directory, temporary, 0);
    return false;
}

bool home_write(const char *home, const char *path, struct span contents, struct error *err)
{
    return home_put(home, path, contents, false, err);
}

bool home_rename(const char *home, const char *path, const char *name, struct error *err)
{
    AUTO_FD int directory = make_parent_in_home(home, path);
    return (directory >= 0 && (renameat(directory, basename(path), directory, name) == 0 ||
                               move_aside(directory, basename(path)))) ||
           FAIL_ERRNO(err, "cannot rename ~/%s in the sandbox", path);
}

bool home_remove(const char *home, const char *path, struct error *err)
{
    AUTO_FD int directory = make_parent_in_home(home, path);
    return (directory >= 0 && (unlinkat(directory, basename(path), 0) == 0 || errno == ENOENT)) ||
           FAIL_ERRNO(err, "cannot remove ~/%s in the sandbox", path);
}

bool home_read(int top, const char *path, size_t limit, struct buf *out, bool *is_executable)
{
    AUTO_FD int fd = tree_open(top, path, O_RDONLY);
    struct stat status;
    struct error ignored;

    REQUIRE(fd >= 0 && fstat(fd, &status) == 0);
    errno = S_ISREG(status.st_mode) ? EFBIG : EINVAL;
    REQUIRE(S_ISREG(status.st_mode) && (uint64_t)status.st_size <= limit);
    if (!file_read_fd(fd, limit, out, &ignored)) {
        buf_clear(out);
        return false;
    }
    *is_executable = status.st_mode & S_IXUSR;
    return true;
}

void home_list_files(const char *directory, struct strlist *paths)
{
    AUTO_FREE char *real = tree_resolve(directory);
    AUTO_STRLIST struct strlist all = {0};
    struct stat status;

    tree_list_all(real, &all);
    for (size_t i = 0; i < all.count; i++) {
        if (tree_stat(all.items[i], &status) && S_ISREG(status.st_mode))
            STRLIST_ADD(paths, path_below(real, all.items[i]));
    }
}
