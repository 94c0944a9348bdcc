/*
 * A stub is an empty directory that a run makes on the host to mount on: for a protected path that
 * is missing, and for .claude/worktrees. Removing it undoes the mount in every sandbox, so runs
 * share a lock on it and the last to leave removes it. It is known by its mode, whichever run made
 * it.
 */
#pragma once

#include <sys/stat.h>

#include "common/error.h"

#define STUB_FOLDER_MODE (S_IFDIR | S_ISVTX | 0700)

struct stubs {
    struct stub {
        char *path;
        int lock;
    } * of;
    size_t count;
};

/*
 * Unless something else is at `path`, makes an empty folder there. That nothing can be made there
 * is no failure: the agent cannot either.
 */
MUST_USE bool stubs_add(struct stubs *stubs, const char *path, struct error *err);
/* Removes those that no other run holds. The sandbox must be dead. */
void stubs_remove(const struct stubs *stubs);
/* Lets go of them, and then does the same. */
void stubs_free(struct stubs *stubs);
