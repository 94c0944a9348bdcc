/* Tells whether a file has changed (struct version) or was replaced (struct file_id). */
#pragma once

#include <sys/stat.h>
#include <time.h>

#include "common/buf.h"

/* Times in this module are nanoseconds since 1970. */
#define VERSION_SECOND 1000000000
/* A file's ctime is set before its inotify event is queued, and may be rounded down this far. */
#define VERSION_CTIME_MARGIN_SECONDS 2
/* The mode of a version that changed before it could be recorded. It equals no other version. */
#define VERSION_UNKNOWN S_IFMT
/* A larger file is recorded without a digest, and is compared by size and modification time. */
#define VERSION_DIGEST_MAX (64 * MIB)

/* The state of a path at one time. Zeroed, it means that the path did not exist. */
struct version {
    mode_t mode;
    uint64_t size, inode;
    uint64_t modified, changed; /* mtime and ctime */
    bool has_digest;
    unsigned char digest[32]; /* SHA-256 of the contents, or of a link's target */
};

uint64_t version_now(clockid_t clock);
/* When the file was created, or 0 if that is not known. */
uint64_t version_birth_time(const char *path);

struct version version_from(const struct stat *status);
/* The version at an absolute path. It is zeroed if a parent directory is a link. */
struct version version_at(const char *path);
/* Whether the version is a regular file or a link. */
bool version_has_contents(const struct version *version);
/* Adds the digest of the file at `path`, if `version` has contents and they can be read. */
void version_add_digest(struct version *version, const char *path);
/* The same, unless the file is larger than VERSION_DIGEST_MAX. Returns the version. */
struct version version_for_record(struct version *version, const char *path);

/*
 * Whether `present`, the file at `path`, has the type, permissions and contents of `recorded`.
 * version_is_same is true only if that is certain. version_is_unchanged trusts the modification
 * time when `recorded` has no digest. Use it only on the user's files: an agent can set that time.
 */
bool version_is_same(const struct version *recorded, struct version *present, const char *path);
bool version_is_unchanged(const struct version *recorded, struct version *present,
                          const char *path);

/* The stored form: numbers and the digest, with a space after each. */
void version_format(struct buf *out, const struct version *version);
MUST_USE bool version_parse(struct span *cursor, struct version *version);

/* The birth time is included because file systems reuse inodes. All zero for a missing file. */
struct file_id {
    uint64_t device, inode, born;
};

struct file_id file_id_of(const char *path);
struct file_id file_id_at(int directory, const char *name);
/* False if either file is missing. */
bool file_id_equal(struct file_id a, struct file_id b);
