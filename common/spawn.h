/*
 * One of Postern's other programs, as a child process. It has a session of its own, so the
 * terminal's signals miss it, and of our descriptors it gets only standard error and those named.
 */
#pragma once

#include <sys/types.h>

#include "common/error.h"
#include "ipc/message.h"

#define SPAWN_SHARED_FD (CHANNEL_FD + 2)

struct spawn_options {
    const char *path;
    char *const *words; /* its argv, or NULL for the path alone */
    char *const *environment;
    int errors;       /* becomes its standard error, unless it is 0 */
    int channel;      /* becomes CHANNEL_FD */
    int held;         /* only kept open, to hold a lock; or -1 */
    int shared;       /* becomes CHILD_SHARED_FD, unless it is 0 */
    int death_signal; /* what it gets when we die */
    bool keeps_stdout;
};

/* The path of this program, for mem_free. */
MUST_USE char *spawn_own_path(struct error *err);
/* The path of a program that lies beside this one or in ../libexec/postern, for mem_free. */
MUST_USE char *spawn_locate(const char *name, struct error *err);

/* Closes every descriptor from `first` on. */
void spawn_close_from(int first);

/* The process id, or -1. */
MUST_USE pid_t spawn_process(const struct spawn_options *plan, struct error *err);
