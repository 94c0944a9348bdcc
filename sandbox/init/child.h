/* Starts the command or a shell, with init's restrictions and a seccomp listener of its own. */
#pragma once

#include <sys/types.h>

#include "sandbox/init/notify.h"

struct child {
    int streams[3]; /* -1 for the terminal */
    int terminal;   /* the slave side, or -1 */
    pid_t pid;      /* also its process group */
    struct notifier notifier;
};

#define CHILD_NONE                                             \
    {                                                          \
        .streams = {-1, -1, -1}, .terminal = -1, .notifier = { \
            .pair = {-1, -1},                                  \
            .listener = -1,                                    \
            .received = {-1, -1}                               \
        }                                                      \
    }

enum child_place {
    CHILD_IN_BACKGROUND, /* of init's terminal, if there is one */
    CHILD_IN_FOREGROUND,
    CHILD_IN_OWN_SESSION,
};

/* Makes the child's terminal, and sends its master side on `channel`. */
MUST_USE bool child_open_terminal(struct child *child, int channel, struct error *err);
/* Takes `fd` as the child's descriptor `number`. */
void child_set_stream(struct child *child, uint64_t number, int fd);
/* If the child cannot execute `words`, it writes its errno to `report` and exits. */
MUST_USE bool child_start(struct child *child, char **words, char **environment,
                          enum child_place place, int report, struct error *err);
/* Closes our copies of its streams. A pipe ends when the child closes it, not when we do. */
void child_close_streams(struct child *child);
