/*
 * Starts a program. The child has a session of its own, so the terminal's signals miss it and
 * kill(-pid) reaches all that it starts. Its signals have their default actions, and it inherits
 * only the descriptors that the caller names. A helper that runs no program comes from child_fork.
 */
#pragma once

#include <linux/filter.h>
#include <sys/types.h>

#include "common/error.h"

#define SPAWN_FDS_MAX 6

struct spawn_options {
    const char *path;
    char *const *argv;        /* NULL for the path alone */
    char *const *environment; /* NULL for an empty one */
    const char *directory;    /* NULL for the caller's */
    /*
     * fds[n] becomes the child's descriptor n. Where an entry is 0 or less, a standard stream is
     * /dev/null and any other descriptor is closed.
     */
    int fds[SPAWN_FDS_MAX];
    int death_signal;                 /* sent to the child when the caller dies; 0 for none */
    const struct sock_fprog *seccomp; /* loaded before the program runs; may be NULL */
};

/* Returns the process id once the program has been executed, or -1 with errno set. */
MUST_USE pid_t spawn_process(const struct spawn_options *options, struct error *err);

/* Closes every descriptor from `first` on. */
void spawn_close_from(int first);

/* The path of this program, for mem_free. */
MUST_USE char *spawn_own_path(struct error *err);
/* The path of a program that lies beside this one or in ../libexec/postern, for mem_free. */
MUST_USE char *spawn_locate(const char *name, struct error *err);

/* As fork, but all signals are blocked in the child, so that none of our handlers runs there. */
pid_t child_fork(void);
/* Kills and reaps a child. It does nothing unless `pid` is positive. */
void child_kill(pid_t pid);
