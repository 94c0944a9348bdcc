/* The exit statuses of a program that runs another, as shells, env and timeout have them. */
#pragma once

#include <errno.h>
#include <sys/wait.h>

#define STATUS_TIMED_OUT 124
#define SANDBOX_FAILED 125 /* Postern itself has failed */
#define STATUS_CANNOT_RUN 126
#define STATUS_NOT_FOUND 127
#define STATUS_SIGNALLED 128 /* plus the signal's number */

/* For a process that has ended, from what waitpid gives. */
static inline int status_of_ending(int ending)
{
    return WIFEXITED(ending) ? WEXITSTATUS(ending) : STATUS_SIGNALLED + WTERMSIG(ending);
}

/* For a command that exec has refused with this errno. */
static inline int status_of_exec_error(int cause)
{
    return cause == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN;
}
