/* Whole files, directories and descriptors. */
#pragma once

#include <sys/types.h>

#include "common/buf.h"
#include "common/error.h"

/* As many links as the kernel follows in one path. */
#define FILE_LINKS_MAX 40

/* Closes `*fd` unless it is negative, and sets it to -1. Leaves errno as it was. */
void file_close(int *fd);
#define AUTO_FD AUTO(file_close)

/* Moves a descriptor out of an AUTO_FD variable. */
static inline int file_take(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

/* Adds the contents to `out`; more than `limit` bytes is an error. Failure leaves errno set. */
MUST_USE bool file_read(const char *path, size_t limit, struct buf *out, struct error *err);
MUST_USE bool file_read_fd(int fd, size_t limit, struct buf *out, struct error *err);

/* Writes all of `bytes` to a blocking descriptor. */
MUST_USE bool file_write_fd(int fd, struct span bytes, struct error *err);

/* A file in memory that holds `bytes`, open at its start; or -1. */
MUST_USE int file_in_memory(struct span bytes, struct error *err);

/* Puts a file in place, synced, so that a crash leaves all of the old or all of the new. */
MUST_USE bool file_replace(const char *path, struct span bytes, mode_t mode, struct error *err);

/* The same without waiting for the disk: until file_sync, a power cut may leave it old or cut. */
MUST_USE bool file_replace_unsynced(const char *path, struct span bytes, mode_t mode,
                                    struct error *err);
/* Waits until a file and its name are on the disk. */
MUST_USE bool file_sync(const char *path, struct error *err);

/* Whether this errno means that the disk, or the user's quota on it, is full. */
bool file_is_disk_full(int error);

/* Tells one version of a file from another. All zero for anything but a regular file. */
struct file_stamp {
    int64_t device, inode, size, changed_seconds, changed_nanoseconds;
};

struct file_stamp file_stamp_of(const char *path);
bool file_stamp_equal(const struct file_stamp *a, const struct file_stamp *b);

/* Makes a directory, and those above it that are missing, with `mode`. */
MUST_USE bool file_make_directory(const char *path, mode_t mode, struct error *err);
