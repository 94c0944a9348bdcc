/*
 * System calls that init handles for the command, through seccomp's user notification. Processes
 * can have only one listener, so every use is a row of one table in notify.c. Init has no right
 * that the command lacks (but see domain.h), and no control may rest on arguments, which the caller
 * can still change.
 */
#pragma once

#include <limits.h>
#include <linux/seccomp.h>
#include <semaphore.h>

#include "common/error.h"

struct notifier {
    unsigned controls; /* those requested, which choose the rows */
    int pair[2];       /* carries the listener from the command's process to init */
    int listener;
    sem_t has_listener;
    int received[2]; /* a pipe of calls; poll its first end for notifier_serve */
};

/*
 * In init before it forks the command, in that child, and then in init again. If the child fails,
 * it exits and notifier_adopt says why.
 */
MUST_USE bool notifier_prepare(struct notifier *notifier, struct error *err);
void notifier_install(const struct notifier *notifier);
MUST_USE bool notifier_adopt(struct notifier *notifier, struct error *err);
/* Answers one call. */
void notifier_serve(const struct notifier *notifier);

/* False once a process has confined itself, so that init may have rights that a caller lacks. */
bool notify_may_act(void);
/* Whether a signal can make a caller give up and repeat a call that init has begun to make. */
bool notify_may_repeat(void);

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
