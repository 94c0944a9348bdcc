#include "sandbox/backends/users/proxy_spawner.h"

#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/file.h"
#include "sandbox/control/sandbox_msg.h"
#include "sandbox/control/stage.h"

#define STACK_SIZE (64 * KIB)

bool proxy_spawner_open(struct identity who, int *spawner, struct error *err)
{
    struct launch launch = {.channel = -1};
    struct sandbox_msg msg = {SANDBOX_MSG_BECOME, who.group, who.user};

    bool is_started = stage_start(STAGE_SPAWNER, &launch, err);
    AUTO_FD int channel = launch.channel;
    TRY(is_started);
    if (!sandbox_msg_send(channel, &msg, err) || !sandbox_msg_receive(channel, &msg))
        return FAIL(err, "the process that starts the proxy does not answer");
    if (msg.kind != SANDBOX_MSG_READY)
        return FAIL(err, "%s", msg.error.text);
    *spawner = file_take(&channel);
    return true;
}

pid_t proxy_spawner_start(int spawner, const char *path, int channel, struct error *err)
{
    struct sandbox_msg msg = {SANDBOX_MSG_START, .fd = channel};
    if (!sandbox_msg_set_path(&msg, path, err))
        return -1;
    if (!sandbox_msg_send(spawner, &msg, err) || !sandbox_msg_receive(spawner, &msg))
        error_format(err, "cannot start %s: the process that starts it has exited", path);
    else if (msg.kind != SANDBOX_MSG_STARTED)
        *err = msg.error;
    else
        return (pid_t)msg.number;
    return -1;
}

void proxy_spawner_signal(int spawner, int number)
{
    struct error ignored;
    if (!SANDBOX_SEND(spawner, &ignored, SANDBOX_MSG_SIGNAL, .number = (uint64_t)number))
        return; /* the proxy still leaves when the broker does */
}

static int become(void *context)
{
    struct sandbox_msg *request = context;
    if (setsid() >= 0 && dup2(request->fd, CHANNEL_FD) >= 0)
        execve(request->path, (char *[]){request->path, NULL}, (char *[]){NULL});
    _exit(EXIT_FAILURE);
}

/* `latest` is a pidfd, since only the launcher knows when a process id is free again. */
static bool start(struct sandbox_msg *request, int *latest, struct error *err)
{
    AUTO_FREE char *stack = mem_alloc(STACK_SIZE);
    const char *path = request->path;

    file_close(latest);
    if (access(path, X_OK) < 0)
        return FAIL_ERRNO(err, "user %d cannot run %s", (int)getuid(), path);
    pid_t pid =
        clone(become, stack + STACK_SIZE, CLONE_PARENT | CLONE_PIDFD | SIGCHLD, request, latest);
    if (pid < 0)
        return FAIL_ERRNO(err, "cannot start %s", path);
    return SANDBOX_SEND(CHANNEL_FD, err, SANDBOX_MSG_STARTED, .number = (uint64_t)pid);
}

bool proxy_spawner_main(struct error *err)
{
    AUTO_FD int latest = -1;
    struct sandbox_msg first;

    /* A service manager may signal every process, and the next proxy needs us. */
    signal(SIGTERM, SIG_IGN);
    signal(SIGINT, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    TRY(sandbox_msg_receive(CHANNEL_FD, &first) && first.kind == SANDBOX_MSG_BECOME);
    TRY(identity_become((struct identity){(uid_t)first.number, first.option}, err));
    TRY(SANDBOX_SEND(CHANNEL_FD, err, SANDBOX_MSG_READY));

    for (struct sandbox_msg msg; sandbox_msg_receive(CHANNEL_FD, &msg);) {
        AUTO_FD int channel = msg.fd;
        if (msg.kind == SANDBOX_MSG_START && channel >= 0)
            TRY(start(&msg, &latest, err));
        else
            syscall(SYS_pidfd_send_signal, latest, (int)msg.number, NULL, 0);
    }
    syscall(SYS_pidfd_send_signal, latest, SIGKILL, NULL, 0);
    return false;
}
