#include "sandbox/init/remove.h"

#include <fcntl.h>
#include <seccomp.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sandbox/files/sysfile.h"
#include "sandbox/files/tree.h"
#include "sandbox/init/write_tracker.h"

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

    REQUIRE(fd >= 0 && faccessat(fd, ".", W_OK, 0) == 0 && tree_list(fd, &names));
    return !names.count ||
           (names.count == 1 && is_mount_point(fd, names.items[0], &(struct statx){0}) &&
            strcmp(names.items[0], "worktrees") == 0 && tree_is_empty(fd, names.items[0]));
}

static bool is_git(uint32_t tid)
{
    AUTO_FREE char *name = sysfile_readf("/proc/%u/comm", tid);
    return strcmp(name, "git") == 0;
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
     * To git an empty directory is as good as none, so it may believe that one which must stay has
     * gone. Other programs get the kernel's error: `cp -r new .claude` would copy into it.
     */
    return write_tracker_ask_removal(&path) || (is_rmdir && is_git(call->pid));
}
