/* A mounted overlay, while the host changes the directory under it. */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/random.h"
#include "sandbox/files/tree.h"
#include "sandbox/util/sysfile.h"
#include "sandbox/workspace/copy/overlay.h"

#define SUFFIX_LENGTH 12

bool overlay_is_masked(const struct plan *plan, const char *path)
{
    const struct mount *over = plan_mount_over(plan, path);
    REQUIRE(over && over->kind == MOUNT_MASK);
    if (!over->is_late)
        return true;
    /*
     * P1: a cached directory may lack a mask from mid-run. And if the agent deletes the stand-in
     * while the host has no such file, no whiteout is left to cover the host's next one.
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

/* The number that follows `key` in a file of /proc, or -1. */
static long read_field(const char *path, const char *key)
{
    AUTO_FREE char *text = sysfile_read(path);
    const char *field = strstr(text, key);
    return field ? strtol(field + strlen(key), NULL, 10) : -1;
}

/*
 * Init's parent, bwrap, is in the namespaces in which the overlays were mounted. There each is at
 * its source, whereas in the sandbox the agent can rename a directory above it.
 */
static long find_mounter(int init)
{
    AUTO_FREE char *about = mem_format("/proc/self/fdinfo/%d", init);
    AUTO_FREE char *status = mem_format("/proc/%ld/status", read_field(about, "\nPid:"));
    return read_field(status, "\nPPid:");
}

/* The directory `path` as the overlay has it, or -1. ESRCH means that the overlay is gone. */
static int open_inside(const struct mount *root, int init, const char *path)
{
    AUTO_FREE char *merged = mem_format("/proc/%ld/root%s", find_mounter(init), root->source);
    AUTO_FD int top = open(merged, O_PATH | O_DIRECTORY | O_CLOEXEC);
    errno = ESRCH;
    return top < 0 ? -1 : tree_open(top, overlay_relative(root, path), O_PATH | O_DIRECTORY);
}

/* After a failure of open_inside. */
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
    sigset_t all, before;
    int status = 0;

    if (!(plan_controls(plan) & CONTROL_BIT(CONTROL_COPY)))
        return true;
    AUTO_FD int mounter = (int)syscall(SYS_pidfd_open, find_mounter(init), 0);
    /* In a child, because no process can leave a user namespace again. */
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    pid_t pid = fork();
    if (pid == 0)
        _exit(reconfigure_all(plan, mounter) ? 0 : errno);
    sigprocmask(SIG_SETMASK, &before, NULL);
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
    /* By their times, since an overlay of two file systems makes up directories' inode numbers. */
    return statx(directory, "", AT_EMPTY_PATH, wanted, &inside) < 0 ||
           statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, wanted, &host) < 0 ||
           !is_same_time(inside.stx_btime, host.stx_btime) ||
           !is_same_time(inside.stx_ctime, host.stx_ctime);
}

/* Puts a file at `name` in the upper layer, without reading what is there. */
static bool replace_inside(int directory, const char *name, struct span text, struct error *err)
{
    char suffix[SUFFIX_LENGTH + 1];
    random_text(suffix, SUFFIX_LENGTH);
    AUTO_FREE char *temporary = mem_format(".postern-mask-%s", suffix);
    AUTO_FD int fd = openat(directory, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    TRY(fd >= 0);
    if (file_write_fd(fd, text, err) && renameat(directory, temporary, directory, name) == 0)
        return true;
    int cause = errno;
    unlinkat(directory, temporary, 0);
    errno = cause;
    return false;
}

static bool note_stand_in(const struct mount *root, const char *path, struct error *err)
{
    AUTO_FREE char *directory = path_parent(root->source);
    AUTO_FREE char *list = path_join(directory, COVERED);
    AUTO_FD int fd = open(list, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    const char *name = overlay_relative(root, path);
    return fd >= 0 && file_write_fd(fd, span_make(name, strlen(name) + 1), err);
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
     * The overlay sees the new mask only in a directory that it looks up afresh. One that it has
     * cached may lack the masks' layer, so there the upper layer must cover the file as well.
     */
    AUTO_FREE char *parent = path_parent(path);
    AUTO_FD int directory = open_inside(root, init, parent);
    if ((directory >= 0 || !is_absent()) && !overlay_is_in_layers(root, path) &&
        !(replace_inside(directory, basename(path), text, err) && note_stand_in(root, path, err)))
        return FAIL_ERRNO(err, "cannot hide %s in the private copy", path);

    plan_mount_late(plan, MOUNT_MASK, path, NULL);
    plan_set_text(plan, path, text);
    return true;
}
