#include "broker/session/folder.h"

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

#define FOLDER_MODE 0755
#define BUNDLE_MODE 0644
/* Modes are set by the umask, because a chmod by name could be led astray by a link. */
#define SOCKET_UMASK 0111

static bool make(const char *path, struct error *err)
{
    AUTO_FREE char *above = mem_strdup(path);
    TRY(file_make_folder(dirname(above), 0700, err));

    mode_t mask = umask(0);
    bool exists = mkdir(path, FOLDER_MODE) == 0 || errno == EEXIST;
    umask(mask);
    return exists || FAIL_ERRNO(err, "cannot make the folder %s", path);
}

bool folder_open(struct folder *folder, const char *path, struct error *err)
{
    /* With a slash at its end, the name of a link would be followed. */
    struct span trimmed = span_of(path);
    while (trimmed.len > 1 && span_ends_with(trimmed, SPAN("/")))
        trimmed.len--;
    AUTO_FREE char *name = span_dup(trimmed);

    TRY(make(name, err));
    folder->fd = open(name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder->fd < 0 && (errno == ENOTDIR || errno == ELOOP))
        return FAIL(err, "%s is a file or a symbolic link; name a folder itself", name);
    if (folder->fd < 0)
        return FAIL_ERRNO(err, "cannot open the folder %s", name);

    AUTO_FREE char *self = mem_format("/proc/self/fd/%d", folder->fd);
    folder->path = realpath(self, NULL);
    return folder->path || FAIL_ERRNO(err, "cannot find the folder %s through /proc", name);
}

/* The way through /proc is short, however deep the folder lies. */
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

bool folder_is_taken(const struct folder *folder)
{
    AUTO_FD int found = openat(folder->fd, FOLDER_SOCKET, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;
    if (found < 0 || fstat(found, &status) < 0 || !S_ISSOCK(status.st_mode))
        return false;

    AUTO_FD int probe = new_socket();
    struct sockaddr_un address = address_of(found, "");
    return probe >= 0 &&
           (connect(probe, (struct sockaddr *)&address, sizeof address) == 0 || errno == EAGAIN);
}

static bool is_current(const struct folder *folder, const char *name, struct span bytes)
{
    AUTO_FD int fd =
        openat(folder->fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    AUTO_BUF struct buf found = {0};
    struct stat status;
    struct error ignored;
    return fd >= 0 && fstat(fd, &status) == 0 && status.st_mode == (S_IFREG | BUNDLE_MODE) &&
           status.st_uid == geteuid() && file_read_fd(fd, bytes.len, &found, &ignored) &&
           span_equal(buf_span(&found), bytes);
}

/* A file that is already right is left alone, so that a session is restored on a full disk too. */
static bool write_file(const struct folder *folder, const char *name, struct span bytes,
                       struct error *err)
{
    if (is_current(folder, name, bytes))
        return true;
    unlinkat(folder->fd, name, 0);
    AUTO_FD int fd = openat(folder->fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, BUNDLE_MODE);
    if (fd < 0 || fchmod(fd, BUNDLE_MODE) < 0)
        return FAIL_ERRNO(err, "cannot write %s/%s", folder->path, name);
    return file_write_fd(fd, bytes, err) ||
           FAIL_WITHIN(err, "cannot write %s/%s", folder->path, name);
}

static bool start_listening(struct folder *folder, struct error *err)
{
    struct sockaddr_un address = address_of(folder->fd, "/" FOLDER_SOCKET);
    folder->socket = new_socket();

    mode_t mask = umask(SOCKET_UMASK);
    bool bound = folder->socket >= 0 &&
                 bind(folder->socket, (struct sockaddr *)&address, sizeof address) == 0;
    umask(mask);
    if (!bound || listen(folder->socket, SOMAXCONN) < 0)
        return FAIL_ERRNO(err, "cannot listen on %s/" FOLDER_SOCKET, folder->path);
    return true;
}

bool folder_fill(struct folder *folder, struct span bundle, struct span java_store,
                 struct error *err)
{
    unlinkat(folder->fd, FOLDER_SOCKET, 0);
    unlinkat(folder->fd, FOLDER_JAVA_STORE, 0);
    if (write_file(folder, FOLDER_BUNDLE, bundle, err) &&
        (!java_store.len || write_file(folder, FOLDER_JAVA_STORE, java_store, err)) &&
        start_listening(folder, err))
        return true;
    folder_empty(folder);
    file_close(&folder->socket);
    return false;
}

void folder_empty(const struct folder *folder)
{
    unlinkat(folder->fd, FOLDER_SOCKET, 0);
    unlinkat(folder->fd, FOLDER_BUNDLE, 0);
    unlinkat(folder->fd, FOLDER_JAVA_STORE, 0);
}

void folder_close(struct folder *folder)
{
    file_close(&folder->socket);
    file_close(&folder->fd);
    mem_free(folder->path);
    *folder = FOLDER_NONE;
}
