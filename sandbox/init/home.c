#include "sandbox/init/home.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/file.h"

static bool remove_link(int directory, const char *name)
{
    struct stat status;
    return fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISLNK(status.st_mode) ||
           unlinkat(directory, name, 0) == 0;
}

/* Gives the directory that holds `path`, or -1. */
static int open_parent(const char *home, const char *path)
{
    AUTO_FD int directory = open(home, O_PATH | O_DIRECTORY | O_CLOEXEC);
    for (struct span rest = span_of(path); directory >= 0;) {
        AUTO_FREE char *name = span_dup(span_take_until(&rest, '/'));
        if (!remove_link(directory, name))
            break;
        if (!rest.len)
            return file_take(&directory);
        mkdirat(directory, name, 0700);
        AUTO_FD int above = directory;
        directory = openat(above, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    }
    return -1;
}

bool home_prepare_path(const char *home, const char *path, struct error *err)
{
    AUTO_FD int directory = open_parent(home, path);
    return directory >= 0 || FAIL_ERRNO(err, "cannot make room for %s in %s", path, home);
}

bool home_write(const char *home, const char *path, struct span contents, struct error *err)
{
    const char *name = basename(path);
    AUTO_FD int directory = open_parent(home, path);
    AUTO_FD int file = -1;

    if (directory >= 0) {
        unlinkat(directory, name, 0);
        file = openat(directory, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    }
    if (file < 0)
        return FAIL_ERRNO(err, "cannot write ~/%s in the sandbox", path);
    return file_write_fd(file, contents, err);
}
