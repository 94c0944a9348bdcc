#include "sandbox/cleanup.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/file.h"
#include "common/log.h"
#include "common/spawn.h"
#include "common/writable.h"
#include "sandbox/control/stage.h"
#include "sandbox/workspace/review/guard_review.h"

#define RECORD_FD 3
#define DEATH_TIMEOUT_MS 10000
#define CGROUP_TRIES 200
#define CGROUP_RETRY_MS 5

static bool await(int pidfd, int timeout)
{
    struct pollfd process = {pidfd, POLLIN};
    return pidfd >= 0 && TEMP_FAILURE_RETRY(poll(&process, 1, timeout)) == 1;
}

bool cleanup_await(int pidfd)
{
    return await(pidfd, DEATH_TIMEOUT_MS);
}

static void remove_cgroups(const struct cleanup *cleanup)
{
    for (size_t i = 0; i < cleanup->cgroups->count; i++) {
        for (int tries = CGROUP_TRIES; tries && rmdir(cleanup->cgroups->items[i]) && errno == EBUSY;
             tries--)
            poll(NULL, 0, CGROUP_RETRY_MS);
    }
}

/* What the review needs to find git and the user's settings. */
static void copy_environment(struct strlist *environment)
{
    static const char *const names[] = {"PATH",
                                        "HOME",
                                        "XDG_CONFIG_HOME",
                                        "XDG_STATE_HOME",
                                        "POSTERN_STATE",
                                        "GIT_CONFIG_GLOBAL",
                                        "GIT_CONFIG_SYSTEM"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        environment_add(environment, names[i], getenv(names[i]));
}

/* A child of fork: it has no secret memory and no environment, so it reviews as a new program. */
static _Noreturn void clean_up_after_launcher(const struct cleanup *cleanup, int launcher, int init,
                                              char *const *environment)
{
    const struct guard_record *guards = cleanup->plan->guards;
    /* Sharing the record's lock keeps others from reviewing while the sandbox is still dying. */
    const int record = guards ? fcntl(guards->lock, F_DUPFD, RECORD_FD) : -1;

    setsid();
    dup2(launcher, 0);
    dup2(init, 1);
    dup2(record, RECORD_FD);
    spawn_close_from(guards ? RECORD_FD + 1 : STDERR_FILENO);
    while (!await(0, GUARD_HEARTBEAT_SECONDS * 1000))
        futimens(RECORD_FD, NULL);
    if (!cleanup_await(1))
        _exit(0);
    mountpoints_remove(&cleanup->plan->mountpoints);
    remove_cgroups(cleanup);
    if (guards) {
        futimens(RECORD_FD, NULL);
        close(RECORD_FD);
        execve("/proc/self/exe",
               (char *[]){(char *)"postern", (char *)STAGE_REVIEW, guards->state, NULL},
               environment ?: (char *[]){NULL});
    }
    _exit(0);
}

bool cleanup_review(const char *state)
{
    struct error why;
    writable_use_state(state);
    if (guard_review_abandoned(state, &why))
        return true;
    log_line("%s", why.text);
    return false;
}

bool cleanup_watch(struct cleanup *cleanup, int init, struct error *err)
{
    AUTO_STRLIST struct strlist environment = {0};
    if (!cleanup->plan->guards && !cleanup->plan->mountpoints.count && !cleanup->cgroups->count)
        return true;
    copy_environment(&environment);
    AUTO_FD int launcher = (int)syscall(SYS_pidfd_open, getpid(), 0);

    cleanup->pid = launcher < 0 ? -1 : child_fork();
    if (cleanup->pid == 0)
        clean_up_after_launcher(cleanup, launcher, init, environment.items);
    return cleanup->pid > 0 || FAIL_ERRNO(err, "cannot start the process that cleans up");
}

void cleanup_finish(struct cleanup *cleanup)
{
    remove_cgroups(cleanup);
    child_kill(cleanup->pid);
}
