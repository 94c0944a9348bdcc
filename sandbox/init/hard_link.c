#include "sandbox/init/hard_link.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "common/random.h"
#include "sandbox/files/sysfile.h"

#define SUFFIX_LENGTH 12

/* Other programs, such as ln, have nothing to fall back on. */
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
    char suffix[SUFFIX_LENGTH + 1];
    struct stat before, after;
    struct statfs system;

    REQUIRE(is_git(call) && !(has_at && (int)given[4]));
    REQUIRE(notify_resolve(call, has_at ? (int)given[0] : AT_FDCWD, given[has_at ? 1 : 0], &from) &&
            fstatfs(from.directory, &system) == 0 && system.f_type == OVERLAYFS_SUPER_MAGIC);
    /* Only trying tells whether the file is in a lower layer. The real call is the caller's. */
    random_text(suffix, SUFFIX_LENGTH);
    AUTO_FREE char *test_name = mem_format(".postern-link-%s", suffix);
    REQUIRE(fstatat(from.directory, from.name, &before, AT_SYMLINK_NOFOLLOW) == 0 &&
            linkat(from.directory, from.name, from.directory, test_name, 0) == 0);
    bool has_changed = fstatat(from.directory, test_name, &after, AT_SYMLINK_NOFOLLOW) == 0 &&
                       (after.st_ino != before.st_ino || after.st_dev != before.st_dev);
    unlinkat(from.directory, test_name, 0);

    REQUIRE(has_changed);
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND,
          &(struct seccomp_notif_resp){call->id, .error = -EXDEV});
    return true;
}
