/* A system call that init has intercepted (notify.h), as its handlers see it. */
#pragma once

#include <limits.h>
#include <linux/seccomp.h>

#include "common/error.h"

/* Whether a signal can make a caller give up and repeat a call that init has begun to make. */
extern bool call_may_repeat;

/* A path that a call names, as the open directory that holds it and its last component. */
struct notify_path {
    int directory;
    char *name;
    bool has_slash;     /* at its end, so it must name a directory */
    bool is_descriptor; /* it is /proc/self/fd/N, and `directory` is that file */
};

#define NOTIFY_PATH_EMPTY ((struct notify_path){.directory = -1})

/* Copies the string at `address` in the caller's memory. */
MUST_USE bool notify_read(const struct seccomp_notif *call, uint64_t address, char text[PATH_MAX]);
/*
 * Resolves the path at `address` in the caller's memory as the caller would, from its descriptor
 * `at` or AT_FDCWD. /proc/self/fd/N gives that file with an empty name. False, with errno set, if
 * the path cannot be read (EFAULT) or resolved.
 */
MUST_USE bool notify_resolve(const struct seccomp_notif *call, int at, uint64_t address,
                             struct notify_path *path);
/* If it is a symbolic link, moves `path` one step on. On failure its directory may be -1. */
bool notify_follow(const struct seccomp_notif *call, struct notify_path *path);
void notify_path_free(struct notify_path *path);
