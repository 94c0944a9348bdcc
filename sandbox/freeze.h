/*
 * Stops every thread of a sandbox, without root or a cgroup. A helper process attaches to each as
 * a debugger does. Unlike SIGSTOP, that stop is not ended by SIGCONT, and no shell inside sees it.
 */
#pragma once

#include <sys/stat.h>

#include "common/error.h"
#include "common/mem.h"

/* Zeroed, nothing is frozen. */
struct freezer {
    pid_t helper;
    int channel;
};

/*
 * Returns once no thread of the sandbox whose first process is the pidfd `init` can run its own
 * code. If this process dies meanwhile, the sandbox is killed and never runs again.
 */
MUST_USE bool freezer_freeze(struct freezer *freezer, int init, struct error *err);
/* Both do nothing unless the sandbox is frozen. */
void freezer_thaw(struct freezer *freezer);
void freezer_kill(struct freezer *freezer);

/* The directory that is the sandbox's "/", as a path for mem_free. */
ALLOCATES char *freezer_root(int init);
/*
 * Whether a process of the frozen sandbox has the file open or mapped, or that cannot be told. Any
 * file that was removed from the path `removed`, unless that is NULL, counts too.
 */
bool freezer_finds_open(int init, const struct stat *file, const char *removed);
