#include "sandbox/workspace/worktrees.h"

#include <errno.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/log.h"
#include "sandbox/control/late_mount.h"
#include "sandbox/files/tree.h"
#include "sandbox/view/git_settings.h"

/* The workspace's parent is read-only, but a clone of its mount need not be. */
static int open_writable(int directory)
{
    struct mount_attr attributes = {.attr_clr = MOUNT_ATTR_RDONLY};
    AUTO_FD int tree = open_tree(
        directory, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH | AT_RECURSIVE);
    if (tree < 0 || mount_setattr(tree, "", AT_EMPTY_PATH, &attributes, sizeof attributes) < 0)
        return -1;
    return file_take(&tree);
}

/*
 * Creates `marker` below `top`, a directory of the sandbox's own. Git only asks whether the name
 * exists. It is a socket, so that sibling_files.h does not keep it as the agent's work.
 */
static bool make_marker(int mounts, const char *top, char *marker)
{
    AUTO_FD int owner = ioctl(mounts, NS_GET_USERNS);
    REQUIRE(owner >= 0 && setns(owner, CLONE_NEWUSER) == 0 && setns(mounts, CLONE_NEWNS) == 0);
    AUTO_FD int shown = tree_open(AT_FDCWD, top, O_PATH | O_DIRECTORY);
    AUTO_FD int tree = shown < 0 ? -1 : open_writable(shown);
    REQUIRE(tree >= 0);

    char *rest = marker + strlen(top) + (top[1] != '\0');
    for (char *end = rest;; *end++ = '/') {
        end = strchrnul(end, '/');
        bool is_last = !*end;
        const char *name;
        *end = '\0';
        AUTO_FD int parent = tree_open_parent(tree, rest, &name);
        REQUIRE(parent >= 0);
        int result =
            is_last ? mknodat(parent, name, S_IFSOCK | 0444, 0) : mkdirat(parent, name, 0755);
        REQUIRE(result == 0 || errno == EEXIST);
        if (is_last)
            return true;
    }
}

/* Uses a child, because no process can leave a user namespace again. */
static bool show(int init, const char *top, char *marker, struct error *err)
{
    AUTO_FD int mounts = late_open_entry(init, "ns/mnt", err);
    sigset_t all, before;
    int status = -1;

    TRY(mounts >= 0);
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    pid_t pid = fork();
    if (pid == 0)
        _exit(make_marker(mounts, top, marker) ? 0 : errno);
    if (pid > 0 && TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) == pid)
        errno = WEXITSTATUS(status);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return status == 0 || FAIL_ERRNO(err, "cannot make %s in the sandbox", marker);
}

void worktrees_show_late(const struct plan *plan, int init, const char *git_dir)
{
    AUTO_REPOSITORY struct repository claimed = {0};
    AUTO_REPOSITORY struct repository found = {0};
    struct error why;

    /* The agent can write `gitdir`, so the worktree must name the git directory in turn. */
    repository_of_git_dir(&claimed, git_dir);
    if (!claimed.top || !repository_at(&found, claimed.top) || strcmp(found.git_dir, git_dir) != 0)
        return;
    AUTO_FREE char *marker = path_join(found.top, ".git");
    const struct mount *over = plan_mount_over(plan, marker);
    if (!git_can_place(plan, marker) && !(over && over->kind == MOUNT_HIDDEN))
        return;
    if (!show(init, over ? over->path : "/", marker, &why))
        log_line("warning: %s; `git worktree lock %s` keeps the agent's git from pruning it",
                 why.text, found.top);
}
