/*
 * A mount point here is an empty directory or a small file that a run makes on the host to mount
 * on: for a protected path that is missing, for .claude/worktrees, and for .git/commondir. Removing
 * it undoes the mount in every sandbox, so runs share a lock on it and the last to leave removes
 * it. It is known by its mode, whichever run made it.
 */
#pragma once

#include <sys/stat.h>

#include "common/error.h"

#define MOUNTPOINT_DIRECTORY_MODE (S_IFDIR | S_ISVTX | 0700)
#define MOUNTPOINT_FILE_MODE (S_IFREG | S_ISVTX | 0644)
/* A commondir says where git's config and hooks are, and this one says: here. */
#define MOUNTPOINT_COMMONDIR "./\n"

struct mountpoints {
    struct mountpoint {
        char *path;
        int lock;
    } * items;
    size_t count;
};

/*
 * Unless something else is at `path`, makes an empty directory there, or a file with `text` if that
 * is not NULL. That nothing can be made there is no failure: the agent cannot either.
 */
MUST_USE bool mountpoints_add(struct mountpoints *mountpoints, const char *path, const char *text,
                              struct error *err);
/* Removes those that no other run holds. The sandbox must be dead. */
void mountpoints_remove(const struct mountpoints *mountpoints);
/* Lets go of them, and then does the same. */
void mountpoints_free(struct mountpoints *mountpoints);
