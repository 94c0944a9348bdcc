#include "sandbox/plan/mountpoints.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/file.h"

#define TRIES 400
#define RETRY_MS 5

/* -1 unless one of Postern's mount points is there. */
static int open_mountpoint(const char *path)
{
    struct stat status;
    if (lstat(path, &status) < 0 ||
        (status.st_mode != MOUNTPOINT_DIRECTORY_MODE && status.st_mode != MOUNTPOINT_FILE_MODE))
        return -1;
    return open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
}

/* The umask may take bits of the mode, and a directory may inherit the setgid bit. */
static void make(const char *path, const char *text)
{
    if (!text) {
        if (mkdir(path, MOUNTPOINT_DIRECTORY_MODE) == 0)
            chmod(path, MOUNTPOINT_DIRECTORY_MODE);
        return;
    }
    /* Git fails on an empty commondir, so the file gets its name only when it is whole. */
    struct error ignored;
    AUTO_FREE char *draft = mem_format("%s.%d", path, getpid());
    AUTO_FD int fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0 &&
        (fchmod(fd, MOUNTPOINT_FILE_MODE) < 0 || !file_write_fd(fd, span_of(text), &ignored) ||
         renameat2(AT_FDCWD, draft, AT_FDCWD, path, RENAME_NOREPLACE) < 0))
        unlink(draft);
}

bool mountpoints_add(struct mountpoints *mountpoints, const char *path, const char *text,
                     struct error *err)
{
    /* A run that is ending may remove it at any moment until we hold it. */
    for (int tries = 0; tries < TRIES; tries++) {
        struct stat status;
        make(path, text);
        AUTO_FD int lock = open_mountpoint(path);
        if (lock < 0 && (tries > 0 || lstat(path, &status) == 0))
            return true;
        if (lock < 0)
            continue;
        if (flock(lock, LOCK_SH | LOCK_NB) == 0 && fstat(lock, &status) == 0 && status.st_nlink) {
            *APPEND(mountpoints->items, mountpoints->count) =
                (struct mountpoint){mem_strdup(path), file_take(&lock)};
            return true;
        }
        poll(NULL, 0, RETRY_MS);
    }
    return FAIL(err, "cannot lock %s, which another run has left; remove it", path);
}

void mountpoints_remove(const struct mountpoints *mountpoints)
{
    for (size_t i = 0; i < mountpoints->count; i++) {
        AUTO_FD int lock = open_mountpoint(mountpoints->items[i].path);
        /* One that has been filled is an ordinary directory from now on. */
        if (lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) == 0 &&
            remove(mountpoints->items[i].path) < 0)
            fchmod(lock, MOUNTPOINT_DIRECTORY_MODE & ACCESSPERMS);
    }
}

void mountpoints_free(struct mountpoints *mountpoints)
{
    for (size_t i = 0; i < mountpoints->count; i++)
        file_close(&mountpoints->items[i].lock);
    mountpoints_remove(mountpoints);
    for (size_t i = 0; i < mountpoints->count; i++)
        mem_free(mountpoints->items[i].path);
    mem_free(mountpoints->items);
    *mountpoints = (struct mountpoints){0};
}
