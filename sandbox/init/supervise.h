/* Init's work once the sandbox is ready: job control for the command, as in a shell. */
#pragma once

#include <sys/types.h>

#include "common/error.h"
#include "sandbox/init/notify.h"

struct supervised {
    int streams[3]; /* -1 for the terminal */
    int terminal;   /* the slave side, or -1 */
    bool is_scoped; /* Landlock must keep it from signalling init, which is not process 1 */
    pid_t pid;      /* also its process group */
    struct notifier notifier;
};

/* Starts the command and exits when it, or the launcher, has gone. Returns only on failure. */
bool supervise_command(struct supervised *command, char **words, char **environment, bool in_front,
                       struct error *err);
