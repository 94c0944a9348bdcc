#include "sandbox/view/system.h"

#include <dirent.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sandbox/files/tree.h"
#include "sandbox/plan/expose.h"

#define SETTINGS_DEPTH_MAX 16

static const char *const shown[] = {
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/nix/store",
    /* Runtimes size their thread pools and heaps by these. */
    "/sys/devices/system/cpu", "/sys/kernel/mm/transparent_hugepage"};
static const char *const scratch[] = {"/tmp", "/var/tmp", "/run"};
static const char *const settings[] = {"/etc", "/usr/local/etc"};

bool system_has_root(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(shown); i++) {
        if (path_is_within(shown[i], path))
            return true;
    }
    return false;
}

char *system_user_name(void)
{
    const struct passwd *user = getpwuid(geteuid());
    return mem_strdup(user ? user->pw_name : "agent");
}

/* It is often a link into /run. Without the file, the defaults serve. */
static void replace(struct plan *plan, const char *path, const char *text)
{
    char target[PATH_MAX] = "";
    AUTO_FREE char *real = realpath(path, NULL);
    if (!real)
        return;
    plan_mount(plan, MOUNT_TEXT, real, text);
    if (readlink(path, target, sizeof target - 1) > 0) {
        struct error ignored;
        mem_free(expose_resolve(plan, path, &ignored));
    }
}

/* The caller may be known only to a directory service, which is out of reach inside. */
static void add_accounts(struct plan *plan)
{
    const struct group *group = getgrgid(getegid());
    AUTO_FREE char *groups =
        mem_format("%s:x:%u:\n%snogroup:x:65534:\n", group ? group->gr_name : "agent", getegid(),
                   getegid() ? "root:x:0:\n" : "");
    AUTO_FREE char *name = system_user_name();
    AUTO_FREE char *users = mem_format(
        "%s:x:%u:%u::%s:/bin/sh\n%snobody:x:65534:65534::/nonexistent:/bin/false\n", name,
        geteuid(), getegid(), plan->home, geteuid() ? "root:x:0:0::/root:/bin/sh\n" : "");
    replace(plan, "/etc/passwd", users);
    replace(plan, "/etc/group", groups);
}

void system_add(struct plan *plan)
{
    for (size_t i = 0; i < COUNT_OF(scratch); i++)
        plan_mount(plan, MOUNT_SCRATCH, scratch[i], NULL);
    plan_mount(plan, MOUNT_LINK, "/var/run", "../run");
    for (size_t i = 0; i < COUNT_OF(shown); i++)
        expose_offer(plan, shown[i]);

    add_accounts(plan);
    replace(plan, "/etc/resolv.conf", "nameserver " PLAN_LOOPBACK "\n");
    replace(plan, "/etc/hosts", PLAN_LOOPBACK " localhost " PLAN_HOST_NAME "\n::1 localhost\n");
    replace(plan, "/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n");
}

/* NOLINTNEXTLINE(misc-no-recursion): the depth is bounded */
static void hide_private_in(struct plan *plan, const char *directory, unsigned depth)
{
    AUTO_DIR DIR *entries = opendir(directory);
    for (const struct dirent *entry; entries && (entry = readdir(entries));) {
        const char *name = entry->d_name;
        struct stat status;
        if (entry->d_type == DT_LNK || strcmp(name, ".") == 0 || strcmp(name, "..") == 0 ||
            fstatat(dirfd(entries), name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        bool is_directory = S_ISDIR(status.st_mode);
        bool is_public = status.st_mode & (is_directory ? S_IXOTH : S_IROTH);
        if (is_public && !is_directory)
            continue;

        AUTO_FREE char *path = path_join(directory, name);
        if (is_public && depth < SETTINGS_DEPTH_MAX)
            hide_private_in(plan, path, depth + 1);
        else if ((is_directory || status.st_size) && access(path, is_directory ? X_OK : R_OK) == 0)
            expose_blank(plan, path);
    }
}

void system_hide_private(struct plan *plan)
{
    expose_hide(plan, "/etc/postern");
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        hide_private_in(plan, settings[i], 0);
}
