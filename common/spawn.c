#include "common/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define HELD_FD (CHANNEL_FD + 1)

char *spawn_own_path(struct error *err)
{
    char *self = realpath("/proc/self/exe", NULL);
    if (!self)
        error_format_errno(err, "cannot find Postern's programs without /proc/self/exe");
    return self;
}

char *spawn_locate(const char *name, struct error *err)
{
    static const char *const places[] = {"", "../libexec/postern/"};

    AUTO_FREE char *self = spawn_own_path(err);
    if (!self)
        return NULL;
    const char *directory = dirname(self);
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        AUTO_FREE char *path = mem_format("%s/%s%s", directory, places[i], name);
        if (access(path, X_OK) == 0)
            return TAKE(path);
    }
    error_format(err, "cannot find %s in %s or its ../libexec/postern; install all three programs",
                 name, directory);
    return NULL;
}

void spawn_close_from(int first)
{
    if (close_range((unsigned)first, ~0U, 0) == 0)
        return;
    /* Linux before 5.9, or a container's filter. */
    for (int fd = first, end = getdtablesize(); fd < end; fd++)
        close(fd);
}

static bool arrange_descriptors(const struct spawn_options *plan)
{
    /* Copies first, because each may already stand where another belongs. */
    int channel = fcntl(plan->channel, F_DUPFD, SPAWN_SHARED_FD + 1);
    int held = plan->held < 0 ? -1 : fcntl(plan->held, F_DUPFD, SPAWN_SHARED_FD + 1);
    int shared = plan->shared ? fcntl(plan->shared, F_DUPFD, SPAWN_SHARED_FD + 1) : -1;
    int null = open("/dev/null", O_RDWR);

    REQUIRE(!plan->errors || dup2(plan->errors, STDERR_FILENO) >= 0);
    REQUIRE(channel >= 0 && null >= 0 && dup2(null, STDIN_FILENO) >= 0 &&
            (plan->keeps_stdout || dup2(null, STDOUT_FILENO) >= 0) &&
            dup2(channel, CHANNEL_FD) >= 0);
    REQUIRE(plan->held < 0 || (held >= 0 && dup2(held, HELD_FD) >= 0));
    REQUIRE(!plan->shared || (shared >= 0 && dup2(shared, SPAWN_SHARED_FD) >= 0));
    if (plan->held < 0)
        close(HELD_FD);
    spawn_close_from(plan->shared ? SPAWN_SHARED_FD + 1 : SPAWN_SHARED_FD);
    return true;
}

/* Runs in our memory, so it makes only system calls. It returns only on failure. */
static void become(const struct spawn_options *plan, pid_t parent)
{
    char *const words[] = {(char *)plan->path, NULL};
    const struct sigaction usual = {.sa_handler = SIG_DFL};
    sigset_t none;

    sigemptyset(&none);
    for (int number = 1; number < NSIG; number++)
        sigaction(number, &usual, NULL);
    if (setsid() >= 0 && prctl(PR_SET_PDEATHSIG, plan->death_signal) == 0 && getppid() == parent &&
        arrange_descriptors(plan) && sigprocmask(SIG_SETMASK, &none, NULL) == 0)
        execve(plan->path, plan->words ? plan->words : words, plan->environment);
}

/* Not fork, whose child lacks the environment (see secret.h); posix_spawn has no death signal. */
static pid_t spawn(const struct spawn_options *plan, volatile int *failure)
{
    pid_t parent = getpid();
    /* NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    pid_t pid = vfork();
    if (pid == 0) {
        become(plan, parent);
        *failure = errno;
        _exit(EXIT_FAILURE);
    }
    /* NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    if (pid < 0)
        *failure = errno;
    return pid;
}

pid_t spawn_process(const struct spawn_options *plan, struct error *err)
{
    volatile int failure = 0;
    sigset_t all, before;

    /* None of our handlers may run in the child. */
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    pid_t pid = spawn(plan, &failure);
    if (pid > 0 && failure)
        waitpid(pid, NULL, 0);
    sigprocmask(SIG_SETMASK, &before, NULL);

    if (!failure)
        return pid;
    error_format(err, "cannot start %s: %s", plan->path, strerror(failure));
    return -1;
}
