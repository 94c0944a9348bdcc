#include "sandbox/files/sysfile.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define SYSFILE_MAX MIB

char *sysfile_read(const char *path)
{
    AUTO_BUF struct buf contents = {0};
    struct error ignored;
    struct stat status;

    /* An agent may have left a pipe in a file's place. */
    AUTO_FD int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) ||
        !file_read_fd(fd, SYSFILE_MAX, &contents, &ignored))
        return mem_strdup("");
    struct span text = buf_span(&contents);
    return span_dup(span_head(text, text.len - span_ends_with(text, SPAN("\n"))));
}

bool sysfile_write(const char *path, const char *value)
{
    AUTO_FD int fd = open(path, O_WRONLY | O_CLOEXEC);
    return fd >= 0 && write(fd, value, strlen(value)) == (ssize_t)strlen(value);
}

bool sysfile_make_blank(const char *path, struct error *err)
{
    return mknod(path, S_IFREG | 0444, 0) == 0 || FAIL_ERRNO(err, "cannot make %s", path);
}
