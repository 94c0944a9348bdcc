#include "sandbox/control/late_mount.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/nsfs.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/file.h"
#include "common/spawn.h"
#include "sandbox/files/sysfile.h"
#include "sandbox/files/tree.h"

/* In the helper's own namespace, a tmpfs for the files that it makes. No source lies here. */
#define SCRATCH "/proc"
#define TIMEOUT_SECONDS 60
#define ATTEMPTS_MAX 20

/* Mount namespaces. A mount can be cloned only from within its own. */
struct namespaces {
    int sandbox;
    int before; /* a copy of the sandbox's, without the mounts of this call */
    int host;   /* a copy of the host's, with SCRATCH */
};

int late_open_entry(int init, const char *name, struct error *err)
{
    AUTO_FREE char *path = mem_format("/proc/%ld/%s", sysfile_pid_of(init), name);
    AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);

    /* The number is init's only for as long as init lives. */
    if (fd >= 0 && poll(&(struct pollfd){init, POLLIN}, 1, 0) == 0)
        return file_take(&fd);
    error_format_errno(err, "cannot open the sandbox's %s", name);
    return -1;
}

static int copy_namespace(int self)
{
    return unshare(CLONE_NEWNS) < 0 ? -1 : openat(self, "ns/mnt", O_RDONLY | O_CLOEXEC);
}

/* The user who made the sandbox has every capability in the namespace that owns its mounts. */
static bool enter(struct namespaces *spaces, struct error *err)
{
    AUTO_FD int self = open("/proc/self", O_PATH | O_CLOEXEC);
    AUTO_FD int owner = ioctl(spaces->sandbox, NS_GET_USERNS);

    if (owner < 0 || setns(owner, CLONE_NEWUSER) < 0 || (spaces->host = copy_namespace(self)) < 0 ||
        mount("tmpfs", SCRATCH, "tmpfs", MS_NOSUID | MS_NODEV, "mode=0700") < 0 ||
        setns(spaces->sandbox, CLONE_NEWNS) < 0 || (spaces->before = copy_namespace(self)) < 0)
        return FAIL_ERRNO(err, "cannot enter the sandbox's mount namespace");
    return true;
}

static bool make_source(const struct mount *mount, const char *path)
{
    struct error ignored;
    if (mount->kind == MOUNT_LINK)
        return symlink(mount->source, path) == 0;
    if (mount->kind != MOUNT_TEXT)
        return mkdir(path, 0755) == 0;
    AUTO_FD int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    return fd >= 0 && file_write_fd(fd, plan_text(mount), &ignored);
}

static int open_source(const struct namespaces *spaces, const struct mount *mount, size_t number)
{
    bool is_bind = mount->kind == MOUNT_READ || mount->kind == MOUNT_WRITE;
    if (is_bind && strcmp(mount->source, mount->path) == 0)
        return setns(spaces->before, CLONE_NEWNS) < 0
                   ? -1
                   : tree_open(AT_FDCWD, mount->path, O_PATH | O_NOFOLLOW);
    if (setns(spaces->host, CLONE_NEWNS) < 0)
        return -1;
    if (is_bind)
        return open(mount->source, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    AUTO_FREE char *path = mem_format(SCRATCH "/%zu", number);
    return make_source(mount, path) ? tree_open(AT_FDCWD, path, O_PATH | O_NOFOLLOW) : -1;
}

/* A mount of the source that is attached nowhere yet, or -1. */
static int clone_source(const struct namespaces *spaces, const struct mount *mount, size_t number)
{
    const unsigned whole = AT_EMPTY_PATH | AT_RECURSIVE;
    bool is_writable = mount->kind == MOUNT_WRITE || mount->kind == MOUNT_SCRATCH;
    struct mount_attr attributes = {
        .attr_set = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | (is_writable ? 0 : MOUNT_ATTR_RDONLY),
        .propagation = MS_PRIVATE,
    };
    AUTO_FD int source = open_source(spaces, mount, number);
    AUTO_FD int tree =
        source < 0 ? -1 : open_tree(source, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | whole);
    if (tree < 0 || mount_setattr(tree, "", whole, &attributes, sizeof attributes) < 0)
        return -1;
    return file_take(&tree);
}

static bool try_attach(const struct namespaces *spaces, const struct mount *mount, size_t number)
{
    REQUIRE(setns(spaces->sandbox, CLONE_NEWNS) == 0);
    AUTO_FD int target = tree_open(AT_FDCWD, mount->path, O_PATH | O_NOFOLLOW);
    if (target < 0) {
        REQUIRE(errno == ENOENT);
        /* If the directory is gone too it may have been renamed, with the file still in it. */
        AUTO_FREE char *parent = path_parent(mount->path);
        target = tree_open(AT_FDCWD, parent, O_PATH | O_NOFOLLOW);
        return target >= 0;
    }
    AUTO_FD int tree = clone_source(spaces, mount, number);
    return tree >= 0 && setns(spaces->sandbox, CLONE_NEWNS) == 0 &&
           move_mount(tree, "", target, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) == 0;
}

/* The kernel answers ENOENT if the host replaces the file after it was opened. */
static bool attach(const struct namespaces *spaces, const struct mount *mount, size_t number)
{
    for (size_t attempt = 0; attempt < ATTEMPTS_MAX; attempt++) {
        if (try_attach(spaces, mount, number * ATTEMPTS_MAX + attempt))
            return true;
        REQUIRE(errno == ENOENT);
    }
    return false;
}

static bool attach_all(int sandbox, const struct mount *mounts, size_t count, struct error *err)
{
    struct namespaces spaces = {sandbox};
    TRY(enter(&spaces, err));
    umask(0);
    for (size_t i = 0; i < count; i++) {
        if (attach(&spaces, &mounts[i], i))
            continue;
        return errno == ENOSYS ? FAIL(err, "guarding the workspace needs Linux 5.12 or later")
                               : FAIL_ERRNO(err, "cannot cover %s in the sandbox", mounts[i].path);
    }
    return true;
}

/* A child of fork, because no process can leave a user namespace again. It answers on `report`. */
static _Noreturn void run_helper(int sandbox, const struct mount *mounts, size_t count, int report)
{
    struct error err = {""};
    sigset_t others;

    sigfillset(&others);
    sigdelset(&others, SIGALRM);
    signal(SIGALRM, SIG_DFL);
    sigprocmask(SIG_SETMASK, &others, NULL);
    alarm(TIMEOUT_SECONDS);
    if (attach_all(sandbox, mounts, count, &err))
        err.text[0] = '\0';
    _exit(write(report, &err, sizeof err) != sizeof err);
}

bool late_mount(int init, const struct mount *mounts, size_t count, struct error *err)
{
    struct error answer;
    int pair[2];

    if (!count)
        return true;
    AUTO_FD int sandbox = late_open_entry(init, "ns/mnt", err);
    TRY(sandbox >= 0);
    if (pipe2(pair, O_CLOEXEC) < 0)
        return FAIL_ERRNO(err, "cannot make a pipe");
    AUTO_FD int report = pair[0];

    pid_t pid = child_fork();
    if (pid == 0)
        run_helper(sandbox, mounts, count, pair[1]);
    file_close(&pair[1]);
    if (pid < 0)
        return FAIL_ERRNO(err, "cannot start the process that makes the sandbox's mounts");

    ssize_t size = TEMP_FAILURE_RETRY(read(report, &answer, sizeof answer));
    TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
    if (size != sizeof answer)
        return FAIL(err, "the sandbox's mounts were not made; is a mounted directory stuck?");
    return !answer.text[0] || FAIL(err, "%s", answer.text);
}

bool late_mount_plan(int init, const struct plan *plan, struct error *err)
{
    AUTO_FREE struct mount *late = NULL;
    size_t count = 0;
    for (size_t i = 0; i < plan->mount_count; i++) {
        if (plan_is_late(plan, &plan->mounts[i]))
            *APPEND(late, count) = plan->mounts[i];
    }
    return late_mount(init, late, count, err);
}
