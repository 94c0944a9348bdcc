/* Init's part once the sandbox stands: it is to the command what a shell is to a job. */
#pragma once

#include <sys/types.h>

#include "common/error.h"
#include "sandbox/init/notify.h"

struct tended {
    int streams[3]; /* -1 for the terminal */
    int terminal;   /* the slave side, or -1 */
    bool is_scoped; /* Landlock must keep it from signalling init, which is not process 1 */
    pid_t pid;      /* also its process group */
    struct notifier notifier;
};

/* Starts the command and exits when it, or the launcher, has gone. Returns only on failure. */
bool tend_command(struct tended *command, char **words, char **environment, bool in_front,
                  struct error *err);
