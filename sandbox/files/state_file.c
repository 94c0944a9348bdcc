#include "sandbox/files/state_file.h"

#include <errno.h>
#include <sys/file.h>
#include <unistd.h>

#include "sandbox/files/tree.h"

bool state_file_read(const char *path, size_t limit, struct buf *out, struct error *err)
{
    return (access(path, F_OK) < 0 && errno == ENOENT) || file_read(path, limit, out, err);
}

bool state_file_list(const char *path, struct strlist *names, struct error *err)
{
    AUTO_FD int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return (fd >= 0 && tree_list(fd, names)) || errno == ENOENT ||
           FAIL_ERRNO(err, "cannot read %s", path);
}

bool state_file_append(const char *path, struct span bytes, struct error *err)
{
    AUTO_FD int fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return FAIL_ERRNO(err, "cannot write %s", path);
    return file_write_fd(fd, bytes, err) || FAIL_WITHIN(err, "%s", path);
}

static int open_and_lock(const char *path, int flags, struct error *err)
{
    AUTO_FD int fd = open(path, flags | O_CLOEXEC, 0600);
    if (fd >= 0 && TEMP_FAILURE_RETRY(flock(fd, LOCK_EX)) == 0)
        return file_take(&fd);
    error_format_errno(err, "cannot lock %s", path);
    return -1;
}

int state_file_lock(const char *path, struct error *err)
{
    AUTO_FREE char *lock = mem_format("%s.lock", path);
    return open_and_lock(lock, O_RDWR | O_CREAT, err);
}

int state_file_lock_directory(const char *path, struct error *err)
{
    return open_and_lock(path, O_RDONLY | O_DIRECTORY, err);
}
