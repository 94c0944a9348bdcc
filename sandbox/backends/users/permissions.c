#include "sandbox/backends/users/permissions.h"

#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "sandbox/files/path.h"

#define OPEN_DIRECTORIES_MAX 16
#define LINKS_MAX 40

static bool can_chmod(const char *path)
{
    struct stat status;
    struct statvfs mount;
    return stat(path, &status) == 0 && status.st_uid == geteuid() &&
           !(statvfs(path, &mount) == 0 && (mount.f_flag & ST_RDONLY));
}

static bool can_write(const char *path)
{
    return access(path, W_OK) == 0 || can_chmod(path);
}

/* Whether `holds` for the path or for any directory above it, but the root. */
static bool holds_on_the_way(const char *path, bool (*holds)(const char *path))
{
    AUTO_FREE char *step = mem_strdup(path);
    for (char *slash; (slash = strrchr(step, '/')); *slash = '\0') {
        if (slash[1] && holds(step))
            return true;
    }
    return false;
}

/* Nothing can be known of what lies behind it. */
static bool is_own_locked_directory(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode) && access(path, X_OK) < 0 &&
           can_chmod(path);
}

bool can_read(const char *path)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return holds_on_the_way(path, is_own_locked_directory);
    return access(path, R_OK) == 0 || can_chmod(path) ||
           (S_ISDIR(status.st_mode) && access(path, X_OK) == 0);
}

static bool can_replace(const char *path)
{
    AUTO_FREE char *parent = path_parent(path);
    struct stat directory;
    struct statx entry;

    REQUIRE(can_write(parent) && stat(parent, &directory) == 0);
    if (statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, STATX_UID, &entry) < 0)
        return true;
    return !(entry.stx_attributes & STATX_ATTR_MOUNT_ROOT) &&
           (!(directory.st_mode & S_ISVTX) || directory.st_uid == geteuid() ||
            entry.stx_uid == geteuid());
}

static int stop_at_writable(const char *path, const struct stat *status, int type,
                            struct FTW *place)
{
    (void)status, (void)place;
    return type != FTW_SL && can_write(path);
}

/* The path with its first link replaced by that link's target, or NULL if it shows none. */
static char *follow_first_link(const char *path)
{
    for (const char *rest = path; *rest;) {
        rest = strchrnul(rest + 1, '/');
        AUTO_FREE char *step = span_dup(span_make(path, (size_t)(rest - path)));
        char target[PATH_MAX] = "";
        if (readlink(step, target, sizeof target - 1) < 0)
            continue;
        *strrchr(step, '/') = '\0';
        return target[0] == '/' ? mem_format("%s%s", target, rest)
                                : mem_format("%s/%s%s", step, target, rest);
    }
    return NULL;
}

void add_spellings(struct strlist *spellings, const char *path)
{
    char *next = mem_strdup(path);
    for (size_t links = 0; next; links++) {
        strlist_take(spellings, next);
        next = links < LINKS_MAX ? follow_first_link(next) : NULL;
    }
}

bool can_change(const char *path)
{
    AUTO_STRLIST struct strlist spellings = {0};
    const char *last = path;

    add_spellings(&spellings, path);
    for (size_t i = 0; i < spellings.count; i++) {
        last = spellings.items[i];
        if (holds_on_the_way(last, can_replace))
            return true;
    }
    return nftw(last, stop_at_writable, OPEN_DIRECTORIES_MAX, FTW_PHYS) > 0;
}
