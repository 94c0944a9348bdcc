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

bool session_dir_open(struct session_dir *dir, const char *path, struct error *err)
{
    /* With a slash at its end, the name of a link would be followed. */
    struct span trimmed = span_of(path);
    while (trimmed.len > 1 && span_ends_with(trimmed, SPAN("/")))
        trimmed.len--;
    AUTO_FREE char *name = span_dup(trimmed);

    TRY(make(name, err));
    dir->fd = open(name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (dir->fd < 0 && (errno == ENOTDIR || errno == ELOOP))
        return FAIL(err, "%s is a file or a symbolic link; name a directory itself", name);
    if (dir->fd < 0)
        return FAIL_ERRNO(err, "cannot open the directory %s", name);

    AUTO_FREE char *self = mem_format("/proc/self/fd/%d", dir->fd);
    dir->path = realpath(self, NULL);
    return dir->path || FAIL_ERRNO(err, "cannot find the directory %s through /proc", name);
}

/* A path through /proc fits sun_path, however deep the directory lies. */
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

bool session_dir_has_listener(const struct session_dir *dir)
{
    AUTO_FD int found = openat(dir->fd, DIRECTORY_SOCKET, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;
    if (found < 0 || fstat(found, &status) < 0 || !S_ISSOCK(status.st_mode))
        return false;

    AUTO_FD int probe = new_socket();
    struct sockaddr_un address = address_of(found, "");
    return probe >= 0 &&
           (connect(probe, (struct sockaddr *)&address, sizeof address) == 0 || errno == EAGAIN);
}

static bool is_current(const struct session_dir *dir, const char *name, struct span bytes)
{
    AUTO_FD int fd =
        openat(dir->fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    AUTO_BUF struct buf found = {0};
    struct stat status;
    struct error ignored;
    return fd >= 0 && fstat(fd, &status) == 0 && status.st_mode == (S_IFREG | BUNDLE_MODE) &&
           status.st_uid == geteuid() && file_read_fd(fd, bytes.len, &found, &ignored) &&
           span_equal(buf_span(&found), bytes);
}

/* A file that is already right is left alone, so that a session is restored on a full disk too. */
static bool write_file(const struct session_dir *dir, const char *name, struct span bytes,
                       struct error *err)
{
    if (is_current(dir, name, bytes))
        return true;
    unlinkat(dir->fd, name, 0);
    AUTO_FD int fd = openat(dir->fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, BUNDLE_MODE);
    if (fd < 0 || fchmod(fd, BUNDLE_MODE) < 0)
        return FAIL_ERRNO(err, "cannot write %s/%s", dir->path, name);
    return file_write_fd(fd, bytes, err) || FAIL_WITHIN(err, "cannot write %s/%s", dir->path, name);
}

static bool start_listening(struct session_dir *dir, struct error *err)
{
    struct sockaddr_un address = address_of(dir->fd, "/" DIRECTORY_SOCKET);
    dir->socket = new_socket();

    mode_t mask = umask(SOCKET_UMASK);
    bool bound =
        dir->socket >= 0 && bind(dir->socket, (struct sockaddr *)&address, sizeof address) == 0;
    umask(mask);
    if (!bound || listen(dir->socket, SOMAXCONN) < 0)
        return FAIL_ERRNO(err, "cannot listen on %s/" DIRECTORY_SOCKET, dir->path);
    return true;
}

bool session_dir_fill(struct session_dir *dir, struct span bundle, struct span java_store,
                      struct error *err)
{
    unlinkat(dir->fd, DIRECTORY_SOCKET, 0);
    unlinkat(dir->fd, DIRECTORY_JAVA_STORE, 0);
    return write_file(dir, DIRECTORY_BUNDLE, bundle, err) &&
           (!java_store.len || write_file(dir, DIRECTORY_JAVA_STORE, java_store, err)) &&
           start_listening(dir, err);
}

void session_dir_clear(const struct session_dir *dir)
{
    unlinkat(dir->fd, DIRECTORY_SOCKET, 0);
    unlinkat(dir->fd, DIRECTORY_BUNDLE, 0);
    unlinkat(dir->fd, DIRECTORY_JAVA_STORE, 0);
    if (dir->is_default)
        rmdir(dir->path);
}

void session_dir_close(struct session_dir *dir)
{
    file_close(&dir->socket);
    file_close(&dir->fd);
    mem_free(dir->path);
    *dir = SESSION_DIR_NONE;
}
