#include "sandbox/init/child.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/file.h"
#include "sandbox/control/exit_status.h"
#include "sandbox/control/sandbox_msg.h"
#include "sandbox/init/restrictions.h"
#include "sandbox/plan/plan.h"

/* It is made inside, so that its name means something there. */
bool child_open_terminal(struct child *child, int channel, struct error *err)
{
    AUTO_FD int master = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    file_close(&child->terminal);
    if (master >= 0 && unlockpt(master) == 0)
        child->terminal = ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (child->terminal < 0)
        return FAIL_ERRNO(err, "cannot make a terminal in the sandbox");
    return SANDBOX_SEND(channel, err, SANDBOX_MSG_TERMINAL, .fd = master);
}

void child_set_stream(struct child *child, uint64_t number, int fd)
{
    int *stream = &child->streams[number % COUNT_OF(child->streams)];
    file_close(stream);
    *stream = fd;
}

void child_close_streams(struct child *child)
{
    for (size_t i = 0; i < COUNT_OF(child->streams); i++)
        file_close(&child->streams[i]);
}

static bool take_place(const struct child *child, enum child_place place)
{
    if (place == CHILD_IN_OWN_SESSION)
        return setsid() > 0 && (child->terminal < 0 || ioctl(child->terminal, TIOCSCTTY, 0) == 0);
    setpgid(0, 0);
    if (place == CHILD_IN_FOREGROUND)
        tcsetpgrp(child->terminal, getpid());
    return true;
}

/* Returns only on failure. */
static void become(const struct child *child, char **words, char **environment,
                   enum child_place place)
{
    sigset_t none;
    sigemptyset(&none);
    if (!take_place(child, place))
        return;
    for (int i = 0; i < (int)COUNT_OF(child->streams); i++) {
        if (dup2(child->streams[i] < 0 ? child->terminal : child->streams[i], i) < 0)
            return;
    }
    sigprocmask(SIG_SETMASK, &none, NULL);
    environ = environment;
    execvp(words[0], words);
}

bool child_start(struct child *child, char **words, char **environment, enum child_place place,
                 int report, struct error *err)
{
    /* Where init is not process 1, Landlock must keep the child from signalling it. */
    bool needs_scope = child->notifier.controls & CONTROL_BIT(CONTROL_LANDLOCK_SCOPE);

    TRY(notifier_prepare(&child->notifier, err));
    pid_t pid = fork();
    if (pid < 0)
        return FAIL_ERRNO(err, "cannot start a process in the sandbox");
    if (pid == 0) {
        /* Our own scope comes first, so that the listener does not take it for the child's. */
        bool is_scoped = !needs_scope || landlock_scope();
        int failure = errno;
        notifier_install(&child->notifier);
        errno = failure;
        if (is_scoped)
            become(child, words, environment, place);
        failure = errno;
        (void)!write(report, &failure, sizeof failure);
        _exit(status_of_exec_error(failure));
    }
    child->pid = pid;
    return notifier_adopt(&child->notifier, err);
}
