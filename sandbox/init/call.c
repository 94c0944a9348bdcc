#include "sandbox/init/call.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "common/file.h"

bool call_may_repeat;

/* /proc/self would be init. So this takes the caller's descriptor off the front of such a path. */
static bool take_descriptor(char *text, int *at)
{
    struct span rest = span_of(text);
    char *end;
    if ((!span_take_prefix(&rest, SPAN("/proc/self/fd/")) &&
         !span_take_prefix(&rest, SPAN("/dev/fd/"))) ||
        !isdigit((unsigned char)rest.ptr[0]))
        return false;
    long fd = strtol(rest.ptr, &end, 10);
    if (fd > INT_MAX || (*end && *end != '/'))
        return false;
    *at = (int)fd;
    end += strspn(end, "/");
    memmove(text, end, strlen(end) + 1);
    return true;
}

bool notify_read(const struct seccomp_notif *call, uint64_t address, char text[PATH_MAX])
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the address is the caller's */
    const struct iovec ours = {text, PATH_MAX}, theirs = {(void *)address, PATH_MAX};
    ssize_t size = process_vm_readv((pid_t)call->pid, &ours, 1, &theirs, 1, 0);
    errno = EFAULT;
    return size > 0 && memchr(text, '\0', (size_t)size);
}

/* `base` is where a relative path starts. */
static bool resolve_text(int base, char *text, struct notify_path *path)
{
    path->has_slash = span_ends_with(span_of(text), SPAN("/"));
    for (size_t length = strlen(text); length > 1 && text[length - 1] == '/';)
        text[--length] = '\0';
    char *name = basename(text);
    path->name = mem_strdup(name);
    AUTO_FREE char *parent = mem_format("%.*s.", (int)(name - text), text);

    /* Any other way into /proc/self would lead to init's descriptors. */
    struct open_how how = {O_PATH | O_DIRECTORY | O_CLOEXEC, .resolve = RESOLVE_NO_MAGICLINKS};
    path->directory = name == text ? fcntl(base, F_DUPFD_CLOEXEC, 0)
                                   : (int)syscall(SYS_openat2, base, parent, &how, sizeof how);
    return path->directory >= 0;
}

static bool resolve_as_caller(const struct seccomp_notif *call, int at, char *text,
                              struct notify_path *path)
{
    const bool has_slash = span_ends_with(span_of(text), SPAN("/"));
    path->is_descriptor = take_descriptor(text, &at) && !text[0] && !has_slash;
    AUTO_FREE char *start = at == AT_FDCWD ? mem_format("/proc/%u/cwd", call->pid)
                                           : mem_format("/proc/%u/fd/%d", call->pid, at);
    AUTO_FD int base = text[0] == '/' ? -1 : open(start, O_PATH | O_CLOEXEC);
    return (base >= 0 || text[0] == '/') && resolve_text(base, text, path);
}

bool notify_resolve(const struct seccomp_notif *call, int at, uint64_t address,
                    struct notify_path *path)
{
    char text[PATH_MAX];
    return notify_read(call, address, text) && resolve_as_caller(call, at, text, path);
}

bool notify_follow(const struct seccomp_notif *call, struct notify_path *path)
{
    char text[PATH_MAX] = "";
    REQUIRE(readlinkat(path->directory, path->name, text, sizeof text - 1) > 0);
    AUTO_FD int base = file_take(&path->directory);
    notify_path_free(path);
    return text[0] == '/' ? resolve_as_caller(call, AT_FDCWD, text, path)
                          : resolve_text(base, text, path);
}

void notify_path_free(struct notify_path *path)
{
    file_close(&path->directory);
    mem_free(TAKE(path->name));
}
