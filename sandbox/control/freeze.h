/*
 * Stops every thread of a sandbox, without root or a cgroup. A helper process attaches to each as
 * a debugger does. Unlike SIGSTOP, that stop is not ended by SIGCONT, and no shell inside sees it.
 */
#pragma once

#include <sys/stat.h>

#include "common/buf.h"
#include "common/error.h"
#include "common/mem.h"

/* Zeroed, nothing is frozen. */
struct freezer {
    pid_t helper;
    int channel;
};

/* Where the moment of a freeze lies in a queue that nobody reads meanwhile, by FIONREAD. */
struct freezer_marks {
    int queue;
    struct span sample; /* an earlier one of freezer_sample's, or empty */
    int asleep;         /* the sandbox had not run since that sample when the queue was this long */
    int stopped;        /* and it did not run once the queue was this long */
};

/*
 * Returns once no thread of the sandbox whose first process is the pidfd `init` can run its own
 * code. If this process dies meanwhile, the sandbox is killed and never runs again.
 */
MUST_USE bool freezer_freeze(struct freezer *freezer, int init, struct freezer_marks *marks,
                             struct error *err);
/* Both do nothing unless the sandbox is frozen. */
void freezer_thaw(struct freezer *freezer);
void freezer_kill(struct freezer *freezer);

/*
 * Adds the scheduler's counters for each thread but init. If two samples are equal, no thread ran
 * between them. False if one is running, or the kernel keeps no such counters.
 */
MUST_USE bool freezer_sample(int init, struct buf *sample);

/* The directory that is the sandbox's "/", as a path for mem_free. */
ALLOCATES char *freezer_root(int init);
/*
 * Whether a process of the frozen sandbox has the file open or mapped, or that cannot be told.
 * Unless `path` is NULL, any file that is at that path or below it counts too.
 */
bool freezer_finds_open(int init, const struct stat *file, const char *path);
/* The same for any file that was removed from `path`. */
bool freezer_finds_removed(int init, const char *path);
