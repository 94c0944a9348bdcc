#include "sandbox/backends/bwrap/bwrap_options.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sandbox/files/tree.h"

static void add_mount(const struct mount *mount, const char *blank, struct strlist *options,
                      struct strlist *texts)
{
    AUTO_FREE char *next_text = mem_format("%zu", ARGUMENTS_TEXTS_FD + texts->count);

    switch (mount->kind) {
    case MOUNT_READ:
        STRLIST_ADD(options, "--ro-bind", mount->source, mount->path);
        break;
    case MOUNT_WRITE:
    case MOUNT_COPY:
        STRLIST_ADD(options, "--bind", mount->source, mount->path);
        break;
    case MOUNT_SCRATCH:
        STRLIST_ADD(options, "--perms",
                    span_ends_with(span_of(mount->path), SPAN("/tmp")) ? "1777" : "0755");
        STRLIST_ADD(options, "--tmpfs", mount->path);
        break;
    case MOUNT_HIDDEN:
        STRLIST_ADD(options, "--tmpfs", mount->path);
        break;
    case MOUNT_LINK:
        STRLIST_ADD(options, "--symlink", mount->source, mount->path);
        break;
    case MOUNT_MASK:
        break;
    case MOUNT_TEXT:
        /* There may be more empty files than a process may have descriptors. */
        if (!mount->source[0]) {
            STRLIST_ADD(options, "--ro-bind", blank, mount->path);
            break;
        }
        STRLIST_ADD(options, "--perms", "0644", "--ro-bind-data", next_text, mount->path);
        STRLIST_ADD(texts, mount->source);
        break;
    }
}

/* Much of /proc asks only whether one is root, and not for a capability. */
static void cover_proc(const char *blank, struct strlist *options)
{
    STRLIST_ADD(options, "--ro-bind", "/proc/sys", "/proc/sys");
    /* It names the keys in the caller's keyrings. */
    if (access("/proc/keys", F_OK) == 0)
        STRLIST_ADD(options, "--ro-bind", blank, "/proc/keys");

    AUTO_DIR DIR *proc = geteuid() == 0 ? opendir("/proc") : NULL;
    for (const struct dirent *entry; proc && (entry = readdir(proc));) {
        const char *name = entry->d_name;
        struct stat status;
        if (name[0] == '.' || ascii_is_digit(name[0]) || entry->d_type == DT_LNK ||
            strcmp(name, "sys") == 0 || fstatat(dirfd(proc), name, &status, 0) < 0)
            continue;
        AUTO_FREE char *path = path_join("/proc", name);
        if (S_ISDIR(status.st_mode) || (status.st_mode & S_IWUSR))
            STRLIST_ADD(options, "--ro-bind", path, path);
        else if (!(status.st_mode & S_IROTH))
            STRLIST_ADD(options, "--ro-bind", blank, path);
    }
}

void arguments_for_bwrap(const struct plan *plan, struct strlist *options, struct strlist *texts)
{
    STRLIST_ADD(options, "--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts",
                "--unshare-cgroup", "--disable-userns", "--cap-drop", "ALL", "--die-with-parent",
                "--as-pid-1", "--hostname", PLAN_HOST_NAME, "--proc", "/proc", "--dev", "/dev");
    cover_proc(plan->blank, options);
    for (size_t i = 0; i < plan->mount_count; i++) {
        if (!plan_is_late(plan, &plan->mounts[i]))
            add_mount(&plan->mounts[i], plan->blank, options, texts);
    }

    /* Last, because mounts under them need their places made first. */
    for (size_t i = 0; i < plan->mount_count; i++) {
        if (plan->mounts[i].kind == MOUNT_HIDDEN && !plan_is_late(plan, &plan->mounts[i]))
            STRLIST_ADD(options, "--remount-ro", plan->mounts[i].path);
    }
    STRLIST_ADD(options, "--remount-ro", "/", "--chdir", plan->directory);
}
