#include "common/file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define READ_SIZE (16 * KIB)

void file_close(int *fd)
{
    int saved = errno;
    if (*fd >= 0)
        close(file_take(fd));
    errno = saved;
}

bool file_read_fd(int fd, size_t limit, struct buf *out, struct error *err)
{
    for (size_t total = 0; total <= limit;) {
        ssize_t got = TEMP_FAILURE_RETRY(read(fd, buf_reserve(out, READ_SIZE), READ_SIZE));
        if (got < 0)
            return FAIL(err, "%s", strerror(errno));
        if (got == 0)
            return true;
        buf_commit(out, (size_t)got);
        total += (size_t)got;
    }
    errno = EFBIG;
    return FAIL(err, "it is larger than the limit of %zu bytes", limit);
}

bool file_read(const char *path, size_t limit, struct buf *out, struct error *err)
{
    AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return FAIL_ERRNO(err, "cannot read %s", path);
    return file_read_fd(fd, limit, out, err) || FAIL_WITHIN(err, "cannot read %s", path);
}

bool file_write_fd(int fd, struct span bytes, struct error *err)
{
    while (bytes.len) {
        ssize_t written = TEMP_FAILURE_RETRY(write(fd, bytes.ptr, bytes.len));
        if (written < 0)
            return FAIL(err, "%s", strerror(errno));
        span_take(&bytes, (size_t)written);
    }
    return true;
}

static bool fill_and_rename(int fd, const char *draft, const char *path, struct span bytes,
                            bool syncs, struct error *err)
{
    TRY(file_write_fd(fd, bytes, err));
    if ((syncs && fsync(fd) < 0) || rename(draft, path) < 0)
        return FAIL(err, "%s", strerror(errno));
    return true;
}

static bool sync_parent(const char *path, struct error *err)
{
    AUTO_FREE char *copy = mem_strdup(path);
    AUTO_FD int directory = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0 || fsync(directory) < 0)
        return FAIL_ERRNO(err, "cannot sync the directory of %s", path);
    return true;
}

static bool replace(const char *path, struct span bytes, mode_t mode, bool syncs, struct error *err)
{
    AUTO_FREE char *draft = mem_format("%s.draft-XXXXXX", path);
    AUTO_FD int fd = mkostemp(draft, O_CLOEXEC);
    if (fd < 0)
        return FAIL_ERRNO(err, "cannot write %s", path);

    bool has_mode = fchmod(fd, mode) == 0 || FAIL(err, "%s", strerror(errno));
    if (!has_mode || !fill_and_rename(fd, draft, path, bytes, syncs, err)) {
        unlink(draft);
        return FAIL_WITHIN(err, "cannot write %s", path);
    }
    return !syncs || sync_parent(path, err);
}

bool file_replace(const char *path, struct span bytes, mode_t mode, struct error *err)
{
    return replace(path, bytes, mode, true, err);
}

bool file_replace_unsynced(const char *path, struct span bytes, mode_t mode, struct error *err)
{
    return replace(path, bytes, mode, false, err);
}

bool file_sync(const char *path, struct error *err)
{
    AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0 || fsync(fd) < 0)
        return FAIL_ERRNO(err, "cannot sync %s", path);
    return sync_parent(path, err);
}

bool file_is_disk_full(int error)
{
    return error == ENOSPC || error == EDQUOT;
}

struct file_stamp file_stamp_of(const char *path)
{
    struct stat status;
    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode))
        return (struct file_stamp){0};
    return (struct file_stamp){(int64_t)status.st_dev, (int64_t)status.st_ino, status.st_size,
                               status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
}

bool file_stamp_equal(const struct file_stamp *a, const struct file_stamp *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

bool file_make_directory(const char *path, mode_t mode, struct error *err)
{
    size_t len = strlen(path);
    for (size_t end = 1; end <= len; end++) {
        if (end < len && path[end] != '/')
            continue;
        AUTO_FREE char *step = span_dup(span_make(path, end));
        if (mkdir(step, mode) < 0 && errno != EEXIST)
            return FAIL_ERRNO(err, "cannot make the directory %s", step);
    }
    struct stat status;
    if (stat(path, &status) < 0 || !S_ISDIR(status.st_mode))
        return FAIL(err, "cannot make the directory \"%s\": something else has that name", path);
    return true;
}

int file_in_memory(struct span bytes, struct error *err)
{
    AUTO_FD int fd = memfd_create("postern", MFD_CLOEXEC);
    if (fd >= 0 && file_write_fd(fd, bytes, err) && lseek(fd, 0, SEEK_SET) == 0)
        return file_take(&fd);
    error_format_errno(err, "cannot make a file in memory");
    return -1;
}
