/* Helper processes of the launcher. */
#pragma once

#include <sys/types.h>

/* As fork, but all signals are blocked in the child, so that none of our handlers runs there. */
pid_t child_fork(void);
/* Kills and reaps a child. It does nothing unless `pid` is positive. */
void child_kill(pid_t pid);
