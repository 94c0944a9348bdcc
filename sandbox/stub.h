/*
 * A stub is an empty directory or a small file that a run makes on the host to mount on: for a
 * protected path that is missing, for .claude/worktrees, and for .git/commondir. Removing it undoes
 * the mount in every sandbox, so runs share a lock on it and the last to leave removes it. It is
 * known by its mode, whichever run made it.
 */
#pragma once

#include <sys/stat.h>

#include "common/error.h"

#define STUB_FOLDER_MODE (S_IFDIR | S_ISVTX | 0700)
#define STUB_FILE_MODE (S_IFREG | S_ISVTX | 0644)
/* A commondir says where git's config and hooks are, and this one says: here. */
#define STUB_COMMONDIR "./\n"

struct stubs {
    struct stub {
        char *path;
        int lock;
    } * of;
    size_t count;
};

/*
 * Unless something else is at `path`, makes an empty folder there, or a file with `text` if that is
 * not NULL. That nothing can be made there is no failure: the agent cannot either.
 */
MUST_USE bool stubs_add(struct stubs *stubs, const char *path, const char *text, struct error *err);
/* Removes those that no other run holds. The sandbox must be dead. */
void stubs_remove(const struct stubs *stubs);
/* Lets go of them, and then does the same. */
void stubs_free(struct stubs *stubs);
