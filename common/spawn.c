#include "common/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/mem.h"

void spawn_close_from(int first)
{
    if (close_range((unsigned)first, ~0U, 0) == 0)
        return;
    /* Linux before 5.9 lacks that call, and a container's seccomp filter may refuse it. */
    for (int fd = first, end = getdtablesize(); fd < end; fd++)
        close(fd);
}

static bool arrange_descriptors(const int fds[SPAWN_FDS_MAX])
{
    /* Copy them out of the way first, because one may stand where another belongs. */
    int copies[SPAWN_FDS_MAX];
    for (int i = 0; i < SPAWN_FDS_MAX; i++) {
        copies[i] = fds[i] > 0 ? fcntl(fds[i], F_DUPFD, SPAWN_FDS_MAX) : -1;
        REQUIRE(fds[i] <= 0 || copies[i] >= 0);
    }
    int null = open("/dev/null", O_RDWR);
    REQUIRE(null >= 0 && (null = fcntl(null, F_DUPFD, SPAWN_FDS_MAX)) >= 0);

    for (int i = 0; i < SPAWN_FDS_MAX; i++) {
        if (copies[i] >= 0 || i <= STDERR_FILENO)
            REQUIRE(dup2(copies[i] >= 0 ? copies[i] : null, i) >= 0);
        else
            close(i);
    }
    spawn_close_from(SPAWN_FDS_MAX);
    return true;
}

/* Runs in the parent's memory, so it makes only system calls. It returns only on failure. */
static bool exec_child(const struct spawn_options *options, pid_t parent)
{
    char *const path_alone[] = {(char *)options->path, NULL};
    sigset_t none;

    for (int number = 1; number < NSIG; number++)
        sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    /* A parent that died before the prctl sends no signal, hence the test of getppid. */
    REQUIRE(setsid() >= 0 && prctl(PR_SET_PDEATHSIG, options->death_signal) == 0 &&
            getppid() == parent);
    REQUIRE(arrange_descriptors(options->fds));
    REQUIRE(!options->directory || chdir(options->directory) == 0);
    REQUIRE(sigemptyset(&none) == 0 && sigprocmask(SIG_SETMASK, &none, NULL) == 0);
    if (options->seccomp)
        REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
                prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, options->seccomp) == 0);
    execve(options->path, options->argv ?: path_alone, options->environment ?: path_alone + 1);
    return false;
}

/*
 * Not fork, because the environment lies in secret memory, which a forked child lacks. Not
 * posix_spawn either, because it can set no death signal and no seccomp filter.
 */
static pid_t start_child(const struct spawn_options *options, volatile int *failure)
{
    pid_t parent = getpid();
    /* NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    pid_t pid = vfork();
    if (pid == 0) {
        exec_child(options, parent);
        *failure = errno;
        _exit(EXIT_FAILURE);
    }
    /* NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    if (pid < 0)
        *failure = errno;
    return pid;
}

pid_t spawn_process(const struct spawn_options *options, struct error *err)
{
    volatile int failure = 0;
    sigset_t all, before;

    /* None of the parent's signal handlers may run in the child. */
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    pid_t pid = start_child(options, &failure);
    if (pid > 0 && failure)
        waitpid(pid, NULL, 0);
    sigprocmask(SIG_SETMASK, &before, NULL);
    if (!failure)
        return pid;

    errno = failure;
    error_format_errno(err, "cannot start %s", options->path);
    return -1;
}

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

pid_t child_fork(void)
{
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    pid_t pid = fork();
    if (pid != 0)
        sigprocmask(SIG_SETMASK, &before, NULL);
    return pid;
}

void child_kill(pid_t pid)
{
    if (pid > 0 && kill(pid, SIGKILL) == 0)
        TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
}
