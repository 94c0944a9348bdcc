#include "common/state.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/file.h"

#define CONNECT_SECONDS 10
#define RESERVE_NAME "reserve"
#define RESERVE_SIZE MIB

char *state_absolute(const char *path, struct error *err)
{
    if (path[0] == '/')
        return mem_strdup(path);
    AUTO_FREE char *here = getcwd(NULL, 0);
    if (here)
        return state_path(here, path);
    error_format_errno(err, "cannot find the working directory, in which %s lies", path);
    return NULL;
}

char *state_find(const char *given, struct error *err)
{
    if (given && !given[0]) {
        error_format(err, "--state is empty; name a directory");
        return NULL;
    }
    const char *chosen = given ? given : getenv("POSTERN_STATE");
    if (chosen && chosen[0])
        return state_absolute(chosen, err);

    const char *home = getenv("HOME");
    if (home && home[0] == '/')
        return mem_format("%s/.local/state/postern", home);
    error_format(err, "there is no state directory, because HOME is not an absolute path; give "
                      "--state DIR or set POSTERN_STATE");
    return NULL;
}

char *state_path(const char *state, const char *name)
{
    return mem_format("%s/%s", state, name);
}

char *state_instance_path(const char *state, const char *id, const char *name)
{
    return mem_format("%s/" STATE_INSTANCES "/%s%s%s", state, id, name ? "/" : "",
                      name ? name : "");
}

bool state_has_space(const char *state)
{
    struct statvfs disk;
    return statvfs(state, &disk) == 0 && disk.f_bavail * disk.f_frsize >= 2 * RESERVE_SIZE;
}

/* It leaves the last of the space to the instance that is starting. */
static void fill_reserve(const char *state, const char *path)
{
    struct rlimit limit; /* passing the one on file size would end the process */
    if (!state_has_space(state) || getrlimit(RLIMIT_FSIZE, &limit) < 0 ||
        limit.rlim_cur < RESERVE_SIZE)
        return;
    AUTO_FD int fd = open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd >= 0)
        fallocate(fd, 0, 0, RESERVE_SIZE);
}

/* Only half goes, since the disk may still be full at the next start. */
static bool draw_on_reserve(const char *path)
{
    AUTO_FD int fd = open(path, O_WRONLY | O_NOFOLLOW | O_CLOEXEC);
    off_t size = fd < 0 ? 0 : lseek(fd, 0, SEEK_END);
    return size > 0 && ftruncate(fd, size / 2) == 0;
}

bool state_make_instance(const char *state, const char *id, struct error *err)
{
    AUTO_FREE char *directory = state_instance_path(state, id, NULL);
    AUTO_FREE char *reserve = state_path(state, RESERVE_NAME);
    while (mkdir(directory, STATE_DIRECTORY_MODE) < 0) {
        error_format_errno(err, "cannot make the directory %s", directory);
        TRY(file_is_disk_full(errno) && draw_on_reserve(reserve));
    }
    fill_reserve(state, reserve);
    return true;
}

bool state_is_id(const char *text)
{
    return strspn(text, "0123456789abcdef") == STATE_ID_LENGTH && !text[STATE_ID_LENGTH];
}

bool state_is_live(const char *state, const char *id)
{
    if (!state_is_id(id))
        return false;
    AUTO_FREE char *path = state_instance_path(state, id, STATE_INSTANCE_LOCK);
    AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    return fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) < 0 && errno == EWOULDBLOCK;
}

bool state_list_live(const char *state, struct strlist *ids, struct error *err)
{
    AUTO_FREE char *path = state_path(state, STATE_INSTANCES);
    AUTO_STRLIST struct strlist names = {0};

    TRY(state_file_list(path, &names, err));
    for (size_t i = 0; i < names.count; i++) {
        if (state_is_live(state, names.items[i]))
            STRLIST_ADD(ids, names.items[i]);
    }
    return true;
}

bool state_file_read(const char *path, size_t limit, struct buf *out, struct error *err)
{
    return (access(path, F_OK) < 0 && errno == ENOENT) || file_read(path, limit, out, err);
}

bool state_file_list(const char *path, struct strlist *names, struct error *err)
{
    AUTO_FD int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return (fd >= 0 && strlist_read_directory(fd, names)) || errno == ENOENT ||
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

/* A path too long for sun_path goes by way of `*directory`, which must stay open while it is used.
 */
static bool make_address(struct sockaddr_un *address, int *directory, const char *path)
{
    const int room = sizeof address->sun_path;
    const char *slash = strrchr(path, '/');

    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(address->sun_path, room, "%s", path);
    if (length >= room && slash) {
        AUTO_FREE char *parent = span_dup(span_make(path, (size_t)(slash + 1 - path)));
        *directory = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
        REQUIRE(*directory >= 0);
        length = snprintf(address->sun_path, room, "/proc/self/fd/%d%s", *directory, slash);
    }
    /* An empty path would name an abstract socket. */
    errno = length ? ENAMETOOLONG : ENOENT;
    return length > 0 && length < room;
}

static bool is_abandoned(const char *path, const struct sockaddr_un *address)
{
    struct stat status;
    AUTO_FD int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    return fd >= 0 && lstat(path, &status) == 0 && S_ISSOCK(status.st_mode) &&
           connect(fd, (const struct sockaddr *)address, sizeof *address) < 0 &&
           errno == ECONNREFUSED;
}

static bool bind_path(int fd, const char *path, mode_t mode)
{
    struct sockaddr_un address;
    AUTO_FD int directory = -1;

    REQUIRE(make_address(&address, &directory, path));
    if (is_abandoned(path, &address))
        unlink(path);
    /* Not a chmod afterwards, which would follow a link that someone had put in its place. */
    mode_t mask = umask(~mode & 0777);
    int result = bind(fd, (const struct sockaddr *)&address, sizeof address);
    umask(mask);
    return result == 0;
}

int state_listen(const char *path, mode_t mode, struct error *err)
{
    AUTO_FD int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd >= 0 && bind_path(fd, path, mode) && listen(fd, SOMAXCONN) == 0)
        return file_take(&fd);
    error_format_errno(err, "cannot listen at %s", path);
    return -1;
}

int state_connect(const char *path, struct error *err)
{
    const struct timeval timeout = {.tv_sec = CONNECT_SECONDS};
    struct sockaddr_un address;
    AUTO_FD int directory = -1;
    AUTO_FD int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) == 0 &&
        make_address(&address, &directory, path) &&
        connect(fd, (const struct sockaddr *)&address, sizeof address) == 0)
        return file_take(&fd);
    error_format_errno(err, "cannot connect to %s", path);
    return -1;
}
