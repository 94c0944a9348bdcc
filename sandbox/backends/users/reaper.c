#include "sandbox/backends/users/reaper.h"

#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/log.h"
#include "sandbox/backends/users/identity.h"
#include "sandbox/control/exit_status.h"

static void reap(pid_t launcher)
{
    int ending;
    for (pid_t pid; (pid = waitpid(-1, &ending, WNOHANG)) > 0;) {
        if (pid == launcher)
            _exit(status_of_ending(ending));
    }
}

static _Noreturn void run_reaper(pid_t launcher, const sigset_t *all)
{
    struct error err;
    for (char **variable = environ; *variable; variable++)
        explicit_bzero(*variable, strlen(*variable));
    if (!identity_become(IDENTITY(USER_BROKER), &err))
        log_fatal("%s", err.text);

    for (;;) {
        siginfo_t got;
        int number = sigwaitinfo(all, &got);
        if (number == SIGCHLD)
            reap(launcher);
        /* What a terminal sends has reached the whole group, but for a hangup. */
        else if (number > 0 && (got.si_code != SI_KERNEL || number == SIGHUP))
            kill(launcher, number);
    }
}

bool reaper_split(struct error *err)
{
    sigset_t all, before;
    if (getpid() != 1)
        return true;

    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    signal(SIGCHLD, SIG_DFL);
    pid_t pid = fork();
    if (pid > 0)
        run_reaper(pid, &all);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return pid == 0 || FAIL_ERRNO(err, "cannot start the launcher");
}
