/* What is at a path at one time, in enough detail to tell later whether it is still the same. */
#pragma once

#include <sys/stat.h>

#include "common/buf.h"

/* The mode of a version that changed before it could be recorded. It equals no other. */
#define VERSION_UNKNOWN S_IFMT
/* A larger file is recorded without its digest, and is known by its size and modification time. */
#define VERSION_DIGEST_MAX (64 * MIB)

/* Zeroed, it stands for nothing being there. */
struct version {
    mode_t mode;
    uint64_t size, inode;
    uint64_t modified, changed; /* mtime and ctime, in nanoseconds */
    bool has_digest;
    unsigned char digest[32]; /* SHA-256 of the contents, or of a link's target */
};

struct version version_from(const struct stat *status);
/* What is at an absolute path, which has no link before its last component. */
struct version version_at(const char *path);
uint64_t version_time(struct timespec time);

/* Whether it is a regular file or a link. */
bool version_has_contents(const struct version *version);
/* Adds the digest of what is at `path`, if `version` has contents, and they can be read. */
void version_add_digest(struct version *version, const char *path);

/*
 * Whether `present`, which is at `path`, has the type, permissions and contents of `recorded`. The
 * first is false unless that is certain. The second goes by the modification time if `recorded` has
 * no digest, so it is only for the user's files: an agent can set that time.
 */
bool version_is_same(const struct version *recorded, struct version *present, const char *path);
bool version_is_unchanged(const struct version *recorded, struct version *present,
                          const char *path);

/* As words, with a space after each. */
void version_format(struct buf *out, const struct version *version);
MUST_USE bool version_parse(struct span *cursor, struct version *version);
