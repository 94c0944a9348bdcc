#include "sandbox/workspace/copy/overlay.h"

#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "common/random.h"
#include "common/spawn.h"
#include "common/state.h"
#include "sandbox/files/sysfile.h"
#include "sandbox/files/tree.h"
#include "sandbox/workspace/copy/changes.h"

#define SUFFIX_LENGTH 12

#define STAND_IN_MAX (16 * MIB)

/* In a root's layout: the stand-ins that overlay_cover put in the upper layer, NUL-terminated. */
#define COVERED "covered"

static const char *overlay_relative(const struct mount *root, const char *path)
{
    path += strlen(root->path);
    return path + (*path == '/');
}

char *overlay_layer_path(const struct mount *root, const char *layer, const char *path)
{
    AUTO_FREE char *directory = path_parent(root->source);
    return mem_format("%s/%s/%s", directory, layer, path);
}

const struct mount *overlay_root_above(const struct plan *plan, const char *path)
{
    AUTO_FREE char *parent = path_parent(path);
    const struct mount *above = plan_mount_over(plan, parent);
    return above && above->kind == MOUNT_COPY ? above : NULL;
}

/* An overlay shows the mode and times of the topmost layer, so give a mask those of the host. */
static bool copy_status(const char *mask, const char *host, mode_t type)
{
    struct stat status;
    if (lstat(host, &status) < 0 || (status.st_mode & S_IFMT) != type)
        return true;
    return chmod(mask, status.st_mode & ALLPERMS) == 0 &&
           utimensat(AT_FDCWD, mask, (struct timespec[]){status.st_atim, status.st_mtim}, 0) == 0;
}

static bool make_directory(const char *path)
{
    return mkdir(path, S_IRWXU) == 0 || (errno == EEXIST && chmod(path, S_IRWXU) == 0);
}

/* Writes in place, because the overlay may have cached the file's inode. */
static bool write_text(const char *path, struct span text)
{
    struct error ignored;
    REQUIRE(chmod(path, S_IRUSR | S_IWUSR) == 0 || errno == ENOENT);
    AUTO_FD int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, S_IRUSR | S_IWUSR);
    return fd >= 0 && file_write_fd(fd, text, &ignored);
}

/* Creates the components of `path` after its first `done` bytes. The last one gets `type`. */
static bool make_components(const struct mount *root, const char *path, size_t done, mode_t type,
                            struct span text)
{
    size_t end = (size_t)(strchrnul(path + done + 1, '/') - path);
    AUTO_FREE char *host = span_dup(span_make(path, end));
    AUTO_FREE char *mask = overlay_layer_path(root, OVERLAY_MASKS, overlay_relative(root, host));

    if (path[end])
        return make_directory(mask) && make_components(root, path, end, type, text) &&
               copy_status(mask, host, S_IFDIR);
    if (!type)
        return make_directory(mask) && copy_status(mask, host, S_IFDIR);
    if (type == S_IFCHR) /* a whiteout */
        return mknod(mask, S_IFCHR, 0) == 0;
    REQUIRE(type == S_IFREG ? write_text(mask, text)
                            : make_directory(mask) && setxattr(mask, TREE_OPAQUE, "y", 1, 0) == 0);
    return copy_status(mask, host, type);
}

bool overlay_write_mask(const struct mount *root, const char *path, mode_t type, struct span text,
                        struct error *err)
{
    return make_components(root, path, strlen(root->path), type, text) ||
           FAIL_ERRNO(err, "cannot hide %s in the private copy", path);
}

bool overlay_is_in_layers(const struct mount *root, const char *path)
{
    for (size_t i = 0;; i++) {
        struct stat status;
        AUTO_FREE char *number = mem_format("%zu", i);
        AUTO_FREE char *layer = overlay_layer_path(root, number, "");
        AUTO_FD int top = open(layer, O_PATH | O_DIRECTORY | O_CLOEXEC);
        REQUIRE(top >= 0);
        AUTO_FD int found = tree_open(top, overlay_relative(root, path), O_PATH | O_NOFOLLOW);
        if (found >= 0)
            return fstat(found, &status) == 0 && !S_ISCHR(status.st_mode);
    }
}

bool overlay_update(const struct plan *plan, struct error *err)
{
    for (struct mount *mount = plan->mounts; mount < plan->mounts + plan->mount_count; mount++) {
        const struct mount *root =
            mount->kind == MOUNT_MASK ? overlay_root_above(plan, mount->path) : NULL;
        AUTO_FREE char *mask =
            root ? overlay_layer_path(root, OVERLAY_MASKS, overlay_relative(root, mount->path))
                 : NULL;
        struct stat status;
        if (mask && lstat(mask, &status) == 0 && S_ISREG(status.st_mode))
            TRY(overlay_write_mask(root, mount->path, S_IFREG, plan_text(mount), err));
    }
    return true;
}

bool overlay_is_masked(const struct plan *plan, const char *path)
{
    const struct mount *over = plan_mount_over(plan, path);
    REQUIRE(over && over->kind == MOUNT_MASK);
    if (!over->is_late)
        return true;
    /*
     * P1: a mask from mid-run counts only while the upper layer has the name. A cached directory
     * may lack the mask, and deleting the stand-in leaves no whiteout if the host has no file then.
     */
    const struct mount *root = overlay_root_above(plan, over->path);
    AUTO_FREE char *layer = overlay_layer_path(root, "0", "");
    AUTO_FD int upper = open(layer, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_FD int found = tree_open(upper, overlay_relative(root, over->path), O_PATH | O_NOFOLLOW);
    return found >= 0;
}

bool overlay_holds(const struct plan *plan, const char *path)
{
    const struct mount *over = plan_mount_over(plan, path);
    return over && (over->kind == MOUNT_COPY || over->kind == MOUNT_MASK);
}

/*
 * Init's parent, bwrap, is in the namespaces in which the overlays were mounted. There each overlay
 * is at a fixed path, whereas in the sandbox the agent can rename a directory above it.
 */
static long find_mounter(int init)
{
    return sysfile_status_number(sysfile_pid_of(init), "\nPPid:");
}

/* The directory `path` as the overlay has it, or -1. ESRCH means that the overlay is gone. */
static int open_inside(const struct mount *root, int init, const char *path)
{
    AUTO_FREE char *merged = mem_format("/proc/%ld/root%s", find_mounter(init), root->source);
    AUTO_FD int top = open(merged, O_PATH | O_DIRECTORY | O_CLOEXEC);
    errno = ESRCH;
    return top < 0 ? -1 : tree_open(top, overlay_relative(root, path), O_PATH | O_DIRECTORY);
}

/* Whether open_inside failed because the directory does not exist. */
static bool is_absent(void)
{
    return errno == ENOENT || errno == ENOTDIR || errno == ELOOP;
}

/* Reconfiguring a file system, with no option changed, drops its unused directory entries. */
static bool reconfigure_all(const struct plan *plan, int mounter)
{
    REQUIRE(setns(mounter, CLONE_NEWUSER | CLONE_NEWNS) == 0);
    for (size_t i = 0; i < plan->mount_count; i++) {
        if (plan->mounts[i].kind != MOUNT_COPY)
            continue;
        AUTO_FD int context = fspick(AT_FDCWD, plan->mounts[i].source, FSPICK_CLOEXEC);
        REQUIRE(context >= 0 && fsconfig(context, FSCONFIG_CMD_RECONFIGURE, NULL, NULL, 0) == 0);
    }
    return true;
}

bool overlay_refresh(const struct plan *plan, int init, struct error *err)
{
    int status = 0;

    if (!(plan_controls(plan) & CONTROL_BIT(CONTROL_COPY)))
        return true;
    AUTO_FD int mounter = (int)syscall(SYS_pidfd_open, find_mounter(init), 0);
    /* Use a child, because no process can leave a user namespace again. */
    pid_t pid = child_fork();
    if (pid == 0)
        _exit(reconfigure_all(plan, mounter) ? 0 : errno);
    if (pid < 0 || TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return FAIL_ERRNO(err, "cannot start the process that refreshes the private copy");
    errno = WIFEXITED(status) ? WEXITSTATUS(status) : EINTR;
    return !errno || FAIL_ERRNO(err, "cannot show your latest changes in the private copy");
}

static bool is_same_time(struct statx_timestamp a, struct statx_timestamp b)
{
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

bool overlay_is_stale(const struct plan *plan, int init, const char *path)
{
    const unsigned wanted = STATX_BTIME | STATX_CTIME;
    const struct mount *root = overlay_root_above(plan, path);
    struct statx inside = {0}, host = {0};

    REQUIRE(root);
    AUTO_FD int directory = open_inside(root, init, path);
    if (directory < 0)
        return !is_absent();
    /* Compare times, because an overlay of two file systems invents directories' inode numbers. */
    return statx(directory, "", AT_EMPTY_PATH, wanted, &inside) < 0 ||
           statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, wanted, &host) < 0 ||
           !is_same_time(inside.stx_btime, host.stx_btime) ||
           !is_same_time(inside.stx_ctime, host.stx_ctime);
}

/* Puts a file at `name` in the upper layer, without reading the old file. */
static bool replace_inside(int directory, const char *name, struct span text)
{
    struct error ignored;
    char suffix[SUFFIX_LENGTH + 1];
    random_text(suffix, SUFFIX_LENGTH);
    AUTO_FREE char *temporary = mem_format(".postern-mask-%s", suffix);
    AUTO_FD int fd = openat(directory, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    REQUIRE(fd >= 0);
    if (file_write_fd(fd, text, &ignored) && renameat(directory, temporary, directory, name) == 0)
        return true;
    int cause = errno;
    unlinkat(directory, temporary, 0);
    errno = cause;
    return false;
}

static bool record_stand_in(const struct mount *root, const char *path, struct error *err)
{
    AUTO_FREE char *directory = path_parent(root->source);
    AUTO_FREE char *list = path_join(directory, COVERED);
    const char *name = overlay_relative(root, path);
    return state_file_append(list, span_make(name, strlen(name) + 1), err);
}

bool overlay_cover(struct plan *plan, int init, const char *path, struct span text,
                   struct error *err)
{
    const struct mount *root = overlay_root_above(plan, path);
    if (overlay_is_masked(plan, path))
        return true;
    if (!root)
        return FAIL(err, "cannot hide %s, which is in no private copy", path);
    TRY(overlay_write_mask(root, path, S_IFREG, text, err));

    /*
     * The overlay sees the new mask only in a directory that it looks up afresh. A cached directory
     * may lack the masks' layer, so the upper layer must cover the file as well.
     */
    AUTO_FREE char *parent = path_parent(path);
    AUTO_FD int directory = open_inside(root, init, parent);
    if ((directory >= 0 || !is_absent()) && !overlay_is_in_layers(root, path) &&
        !(replace_inside(directory, basename(path), text) && record_stand_in(root, path, err)))
        return FAIL_ERRNO(err, "cannot hide %s in the private copy", path);

    plan_mount_late(plan, MOUNT_MASK, path, NULL);
    plan_set_text(plan, path, text);
    return true;
}

bool overlay_remove_layout(const struct copy *copy, struct error *err)
{
    AUTO_FREE char *mounts = copy_path(copy, OVERLAY_MOUNTS);
    return tree_remove(AT_FDCWD, mounts, err);
}

/* An unchanged stand-in is not the agent's work, and the next run has a mask for the file. */
static void remove_stand_ins(const struct copy *copy, size_t root)
{
    AUTO_FREE char *path = mem_format("%s/" OVERLAY_MOUNTS "/%zu", copy->directory, root);
    AUTO_FD int directory = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_FD int upper = openat(directory, "0", O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_FD int masks = openat(directory, OVERLAY_MASKS, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_BUF struct buf list = {0};

    tree_read_at(directory, COVERED, STAND_IN_MAX, &list);
    for (struct span rest = buf_span(&list); rest.len;) {
        AUTO_FREE char *covered = span_dup(span_take_until(&rest, '\0'));
        AUTO_BUF struct buf given = {0};
        AUTO_BUF struct buf left = {0};
        const char *name;
        AUTO_FD int parent = tree_open_parent(upper, covered, &name);
        if (tree_read_at(masks, covered, STAND_IN_MAX, &given) &&
            tree_read_at(parent, name, STAND_IN_MAX, &left) &&
            span_equal(buf_span(&given), buf_span(&left)))
            unlinkat(parent, name, 0);
    }
}

bool overlay_end(struct copy *copy, struct error *err)
{
    for (size_t i = 0; i < copy->roots.count; i++)
        remove_stand_ins(copy, i);
    return changes_end_run(copy, err) && overlay_remove_layout(copy, err);
}

/* Adds the root, its source, and then the path of each mount in it, relative to the root. */
void overlay_describe(const struct plan *plan, const struct mount *root, struct strlist *arguments)
{
    STRLIST_ADD(arguments, root->path, root->source);
    for (size_t i = 0; i < plan->mount_count; i++) {
        const struct mount *mount = &plan->mounts[i];
        if (mount->kind != MOUNT_MASK && overlay_root_above(plan, mount->path) == root)
            STRLIST_ADD(arguments, overlay_relative(root, mount->path));
    }
}

/* P7: bwrap follows links while it can reach the host's files, and a run can leave a link. */
static bool check_mount_points(const struct strlist *arguments, struct error *err)
{
    AUTO_FD int top = open(OVERLAY_MERGED, O_PATH | O_DIRECTORY | O_CLOEXEC);
    for (size_t i = 2; i < arguments->count; i++) {
        AUTO_FD int place = tree_open(top, arguments->items[i], O_PATH);
        if (place < 0 && errno != ENOENT)
            return FAIL(err,
                        "cannot mount %s/%s, because in this copy a link or a file is in the "
                        "way; use another copy, or remove that in a run that does not name "
                        "the path",
                        arguments->items[0], arguments->items[i]);
    }
    return true;
}

bool overlay_mount(const struct strlist *arguments, struct error *err)
{
    AUTO_BUF struct buf options = {0};
    AUTO_FREE char *directory = path_parent(arguments->items[1]);
    if (unshare(CLONE_NEWNS) < 0 || chdir(directory) < 0)
        return FAIL_ERRNO(err, "cannot prepare the private copy in %s", directory);

    /* Without `volatile`, each copy-up waits for the disk, and so does the unmount. */
    buf_add_text(&options, "userxattr,volatile,upperdir=0,workdir=" OVERLAY_WORK ",lowerdir=");
    for (size_t i = 1;; i++) {
        AUTO_FREE char *number = mem_format("%zu", i);
        if (faccessat(AT_FDCWD, number, F_OK, AT_SYMLINK_NOFOLLOW) < 0)
            break;
        buf_printf(&options, "%s:", number);
    }
    buf_add_text(&options, OVERLAY_MASKS ":" OVERLAY_HOST);
    if (mount("postern", OVERLAY_MERGED, "overlay", MS_NOSUID | MS_NODEV, buf_text(&options)) < 0)
        return FAIL(err,
                    "cannot mount a private copy of %s (%s); it needs the kernel's overlayfs, "
                    "and a state directory that is not itself on overlayfs or NFS, so give "
                    "--state another, or use --workspace write",
                    arguments->items[0], strerror(errno));
    return check_mount_points(arguments, err);
}
