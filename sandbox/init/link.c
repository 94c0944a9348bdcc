#include "sandbox/init/link.h"

#include <errno.h>
#include <fcntl.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sandbox/knob.h"

/* Other programs, such as ln, have nothing to fall back on. */
static bool is_git(const struct seccomp_notif *call)
{
    AUTO_FREE char *path = mem_format("/proc/%u/comm", call->pid);
    AUTO_FREE char *name = knob_read(path);
    return strcmp(name, "git") == 0;
}

bool link_handle(const struct seccomp_notif *call, int listener)
{
    AUTO(notify_path_free) struct notify_path from = NOTIFY_PATH_EMPTY;
    AUTO(notify_path_free) struct notify_path to = NOTIFY_PATH_EMPTY;
    const __u64 *given = call->data.args;
    bool has_at = call->data.nr == SCMP_SYS(linkat);
    struct stat before, after;

    TRY(is_git(call) && !(has_at && (int)given[4]));
    TRY(notify_resolve(call, has_at ? (int)given[0] : AT_FDCWD, given[has_at ? 1 : 0], &from) &&
        notify_resolve(call, has_at ? (int)given[2] : AT_FDCWD, given[has_at ? 3 : 1], &to));
    /* Only trying tells whether the file is in a lower layer. */
    TRY(fstatat(from.directory, from.name, &before, AT_SYMLINK_NOFOLLOW) == 0 &&
        linkat(from.directory, from.name, to.directory, to.name, 0) == 0);

    bool has_changed = fstatat(to.directory, to.name, &after, AT_SYMLINK_NOFOLLOW) == 0 &&
                       (after.st_ino != before.st_ino || after.st_dev != before.st_dev);
    if (has_changed && unlinkat(to.directory, to.name, 0) == 0)
        ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND,
              &(struct seccomp_notif_resp){call->id, .error = -EXDEV});
    return true;
}
