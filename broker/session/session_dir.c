#include "broker/session/session_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/file.h"

#define DIRECTORY_MODE 0755
#define BUNDLE_MODE 0644
/* Modes are set by the umask, because a chmod by name could be led astray by a link. */
#define SOCKET_UMASK 0111

static bool make(const char *path, struct error *err)
{
    AUTO_FREE char *above = mem_strdup(path);
    TRY(file_make_directory(dirname(above), 0700, err));

    mode_t mask = umask(0);
    bool exists = mkdir(path, DIRECTORY_MODE) == 0 || errno == EEXIST;
    umask(mask);
    return exists || FAIL_ERRNO(err, "cannot make the directory %s", path);
}

bool directory_open(struct directory *directory, const char *path, struct error *err)
{
    /* With a slash at its end, the name of a link would be followed. */
    struct span trimmed = span_of(path);
    while (trimmed.len > 1 && span_ends_with(trimmed, SPAN("/")))
        trimmed.len--;
    AUTO_FREE char *name = span_dup(trimmed);

    TRY(make(name, err));
    directory->fd = open(name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (directory->fd < 0 && (errno == ENOTDIR || errno == ELOOP))
        return FAIL(err, "%s is a file or a symbolic link; name a directory itself", name);
    if (directory->fd < 0)
        return FAIL_ERRNO(err, "cannot open the directory %s", name);

    AUTO_FREE char *self = mem_format("/proc/self/fd/%d", directory->fd);
    directory->path = realpath(self, NULL);
    return directory->path || FAIL_ERRNO(err, "cannot find the directory %s through /proc", name);
}

/* The way through /proc is short, however deep the directory lies. */
static struct sockaddr_un address_of(int fd, const char *rest)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d%s", fd, rest);
    return address;
}

static int new_socket(void)
{
    return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

bool directory_is_taken(const struct directory *directory)
{
    AUTO_FD int found = openat(directory->fd, DIRECTORY_SOCKET, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;
    if (found < 0 || fstat(found, &status) < 0 || !S_ISSOCK(status.st_mode))
        return false;

    AUTO_FD int probe = new_socket();
    struct sockaddr_un address = address_of(found, "");
    return probe >= 0 &&
           (connect(probe, (struct sockaddr *)&address, sizeof address) == 0 || errno == EAGAIN);
}

static bool is_current(const struct directory *directory, const char *name, struct span bytes)
{
    AUTO_FD int fd =
        openat(directory->fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    AUTO_BUF struct buf found = {0};
    struct stat status;
    struct error ignored;
    return fd >= 0 && fstat(fd, &status) == 0 && status.st_mode == (S_IFREG | BUNDLE_MODE) &&
           status.st_uid == geteuid() && file_read_fd(fd, bytes.len, &found, &ignored) &&
           span_equal(buf_span(&found), bytes);
}

/* A file that is already right is left alone, so that a session is restored on a full disk too. */
static bool write_file(const struct directory *directory, const char *name, struct span bytes,
                       struct error *err)
{
    if (is_current(directory, name, bytes))
        return true;
    unlinkat(directory->fd, name, 0);
    AUTO_FD int fd =
        openat(directory->fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, BUNDLE_MODE);
    if (fd < 0 || fchmod(fd, BUNDLE_MODE) < 0)
        return FAIL_ERRNO(err, "cannot write %s/%s", directory->path, name);
    return file_write_fd(fd, bytes, err) ||
           FAIL_WITHIN(err, "cannot write %s/%s", directory->path, name);
}

static bool start_listening(struct directory *directory, struct error *err)
{
    struct sockaddr_un address = address_of(directory->fd, "/" DIRECTORY_SOCKET);
    directory->socket = new_socket();

    mode_t mask = umask(SOCKET_UMASK);
    bool bound = directory->socket >= 0 &&
                 bind(directory->socket, (struct sockaddr *)&address, sizeof address) == 0;
    umask(mask);
    if (!bound || listen(directory->socket, SOMAXCONN) < 0)
        return FAIL_ERRNO(err, "cannot listen on %s/" DIRECTORY_SOCKET, directory->path);
    return true;
}

bool directory_fill(struct directory *directory, struct span bundle, struct span java_store,
                    struct error *err)
{
    unlinkat(directory->fd, DIRECTORY_SOCKET, 0);
    unlinkat(directory->fd, DIRECTORY_JAVA_STORE, 0);
    if (write_file(directory, DIRECTORY_BUNDLE, bundle, err) &&
        (!java_store.len || write_file(directory, DIRECTORY_JAVA_STORE, java_store, err)) &&
        start_listening(directory, err))
        return true;
    directory_empty(directory);
    file_close(&directory->socket);
    return false;
}

void directory_empty(const struct directory *directory)
{
    unlinkat(directory->fd, DIRECTORY_SOCKET, 0);
    unlinkat(directory->fd, DIRECTORY_BUNDLE, 0);
    unlinkat(directory->fd, DIRECTORY_JAVA_STORE, 0);
}

void directory_close(struct directory *directory)
{
    file_close(&directory->socket);
    file_close(&directory->fd);
    mem_free(directory->path);
    *directory = DIRECTORY_NONE;
}
