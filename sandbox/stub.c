#include "sandbox/stub.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/file.h"

#define TRIES 400
#define RETRY_MS 5

/* -1 unless a stub is there. */
static int open_stub(const char *path)
{
    struct stat status;
    if (lstat(path, &status) < 0 ||
        (status.st_mode != STUB_FOLDER_MODE && status.st_mode != STUB_FILE_MODE))
        return -1;
    return open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
}

/* The umask may take bits of the mode, and a directory may inherit the setgid bit. */
static void make(const char *path, const char *text)
{
    if (!text) {
        if (mkdir(path, STUB_FOLDER_MODE) == 0)
            chmod(path, STUB_FOLDER_MODE);
        return;
    }
    /* Git fails on an empty commondir, so the file gets its name only when it is whole. */
    struct error ignored;
    AUTO_FREE char *draft = mem_format("%s.%d", path, getpid());
    AUTO_FD int fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0 && (fchmod(fd, STUB_FILE_MODE) < 0 || !file_write_fd(fd, span_of(text), &ignored) ||
                    renameat2(AT_FDCWD, draft, AT_FDCWD, path, RENAME_NOREPLACE) < 0))
        unlink(draft);
}

bool stubs_add(struct stubs *stubs, const char *path, const char *text, struct error *err)
{
    /* A run that is ending may remove it at any moment until we hold it. */
    for (int tries = 0; tries < TRIES; tries++) {
        struct stat status;
        make(path, text);
        AUTO_FD int lock = open_stub(path);
        if (lock < 0 && (tries > 0 || lstat(path, &status) == 0))
            return true;
        if (lock < 0)
            continue;
        if (flock(lock, LOCK_SH | LOCK_NB) == 0 && fstat(lock, &status) == 0 && status.st_nlink) {
            *APPEND(stubs->of, stubs->count) = (struct stub){mem_strdup(path), file_take(&lock)};
            return true;
        }
        poll(NULL, 0, RETRY_MS);
    }
    return FAIL(err, "cannot lock %s, which another run has left; remove it", path);
}

void stubs_remove(const struct stubs *stubs)
{
    for (size_t i = 0; i < stubs->count; i++) {
        AUTO_FD int lock = open_stub(stubs->of[i].path);
        /* One that has been filled is an ordinary directory from now on. */
        if (lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) == 0 && remove(stubs->of[i].path) < 0)
            fchmod(lock, STUB_FOLDER_MODE & ACCESSPERMS);
    }
}

void stubs_free(struct stubs *stubs)
{
    for (size_t i = 0; i < stubs->count; i++)
        file_close(&stubs->of[i].lock);
    stubs_remove(stubs);
    for (size_t i = 0; i < stubs->count; i++)
        mem_free(stubs->of[i].path);
    mem_free(stubs->of);
    *stubs = (struct stubs){0};
}
