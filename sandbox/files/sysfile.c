#include "sandbox/files/sysfile.h"

#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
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

char *sysfile_readf(const char *format, ...)
{
    char path[PATH_MAX];
    va_list values;
    va_start(values, format);
    vsnprintf(path, sizeof path, format, values);
    va_end(values);
    return sysfile_read(path);
}

static long number_after(const char *text, const char *key)
{
    const char *field = strstr(text, key);
    return field ? strtol(field + strlen(key), NULL, 10) : -1;
}

long sysfile_status_number(long pid, const char *key)
{
    AUTO_FREE char *status = sysfile_readf("/proc/%ld/status", pid);
    return number_after(status, key);
}

long sysfile_pid_of(int pidfd)
{
    AUTO_FREE char *info = sysfile_readf("/proc/self/fdinfo/%d", pidfd);
    return number_after(info, "\nPid:");
}

char *sysfile_path_of(int fd)
{
    AUTO_FREE char *link = mem_format("/proc/self/fd/%d", fd);
    char path[PATH_MAX] = "";
    return mem_strdup(readlink(link, path, sizeof path - 1) < 0 ? "" : path);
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
