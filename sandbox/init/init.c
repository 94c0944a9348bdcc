#include "sandbox/init/init.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/file.h"
#include "common/spawn.h"
#include "sandbox/control/sandbox_msg.h"
#include "sandbox/init/home.h"
#include "sandbox/init/landlock.h"
#include "sandbox/init/supervise.h"
#include "sandbox/init/syscall_filter.h"
#include "sandbox/init/write_tracker.h"
#include "sandbox/plan/plan.h"

struct init {
    struct supervised command;
    struct strlist environment;
    unsigned applied;
};

static bool check_privileges(struct error *err)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct held[_LINUX_CAPABILITY_U32S_3] = {0};

    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || syscall(SYS_capget, &header, held) < 0)
        return FAIL_ERRNO(err, "cannot give up privileges");
    return !(held[0].permitted | held[1].permitted) ||
           FAIL(err, "the sandbox has kept capabilities; check that bwrap is the real one");
}

/* It is made inside, so that its name means something there. */
static bool open_terminal(struct init *init, struct error *err)
{
    AUTO_FD int master = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (master >= 0 && unlockpt(master) == 0)
        init->command.terminal = ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (init->command.terminal < 0 || ioctl(init->command.terminal, TIOCSCTTY, 0) < 0)
        return FAIL_ERRNO(err, "cannot make a terminal in the sandbox");
    init->applied |= CONTROL_BIT(CONTROL_TERMINAL);
    return sandbox_msg_send(CHANNEL_FD, &(struct sandbox_msg){SANDBOX_MSG_TERMINAL, .fd = master},
                            err);
}

/* The limit does not bind the machine's root, under any name, so it is tried first. */
static bool limit_processes(struct init *init, rlim_t most, struct error *err)
{
    /* Two more for the threads of this process. */
    if (setrlimit(RLIMIT_NPROC, &(struct rlimit){1, most + 2}) < 0)
        return FAIL_ERRNO(err, "cannot limit processes to %ju; is that above `ulimit -Hu`",
                          (uintmax_t)most);
    pid_t child = fork();
    if (child == 0)
        _exit(0);
    if (child > 0 || setrlimit(RLIMIT_NPROC, &(struct rlimit){most + 2, most + 2}) < 0)
        return FAIL(err, "cannot limit processes: no pids cgroup can be made, and RLIMIT_NPROC "
                         "does not bind root; run as an ordinary user, or drop the limit");
    init->applied |= CONTROL_BIT(CONTROL_PIDS);
    return true;
}

static bool confine(struct init *init, unsigned controls, struct error *err)
{
    if (controls & CONTROL_BIT(CONTROL_TERMINAL))
        TRY(open_terminal(init, err));
    init->command.notifier.controls = controls;
    init->command.is_scoped = controls & CONTROL_BIT(CONTROL_LANDLOCK_SCOPE);
    TRY(check_privileges(err) && landlock_apply(controls, init->command.streams, err) &&
        filter_apply(err));
    init->applied |= CONTROL_BIT(CONTROL_NO_CAPABILITIES) | CONTROL_BIT(CONTROL_NO_NEW_PRIVS) |
                     CONTROL_BIT(CONTROL_SECCOMP) | (controls & plan_landlock_controls());

    AUTO_FD int self = (int)syscall(SYS_pidfd_open, getpid(), 0);
    if (self < 0)
        return FAIL_ERRNO(err, "cannot open a pidfd, which needs Linux 5.3");
    return sandbox_msg_send(CHANNEL_FD,
                            &(struct sandbox_msg){SANDBOX_MSG_APPLIED, .number = init->applied},
                            err) &&
           sandbox_msg_send(CHANNEL_FD, &(struct sandbox_msg){SANDBOX_MSG_READY, .fd = self}, err);
}

static bool write_files(const char *home, int packed, struct error *err)
{
    AUTO_STRLIST struct strlist files = {0};
    TRY(strlist_unpack(&files, packed, err));
    for (size_t i = 0; i + 1 < files.count; i += 2)
        TRY(home_write(home, files.items[i], span_of(files.items[i + 1]), err));
    return true;
}

static bool handle_message(struct init *init, const struct sandbox_msg *msg, struct error *err)
{
    AUTO_STRLIST struct strlist command = {0};
    AUTO_FD int fd = msg->fd;

    switch (msg->kind) {
    case SANDBOX_MSG_STREAM: {
        int *stream = &init->command.streams[msg->number % COUNT_OF(init->command.streams)];
        file_close(stream);
        *stream = file_take(&fd);
        return true;
    }
    case SANDBOX_MSG_LIMIT:
        return limit_processes(init, msg->number, err);
    case SANDBOX_MSG_CONFINE:
        return confine(init, (unsigned)msg->number, err);
    case SANDBOX_MSG_FILES:
        return write_files(msg->path, fd, err);
    case SANDBOX_MSG_ENVIRONMENT:
        return strlist_unpack(&init->environment, fd, err);
    case SANDBOX_MSG_WRITES:
        return write_tracker_attach(file_take(&fd), err);
    case SANDBOX_MSG_RUN:
        TRY(strlist_unpack(&command, fd, err));
        file_close(&fd);
        return supervise_command(&init->command, command.items, init->environment.items,
                                 msg->option, err);
    default:
        return FAIL(err, "internal error: init got a message of kind %d", msg->kind);
    }
}

bool init_serve(unsigned applied, struct error *err)
{
    struct init init = {.command = {.streams = {-1, -1, -1}, .terminal = -1}, .applied = applied};

    spawn_close_from(CHANNEL_FD + 1);
    if (prctl(PR_SET_DUMPABLE, 0) < 0 || fcntl(CHANNEL_FD, F_SETFD, FD_CLOEXEC) < 0 ||
        (getsid(0) != getpid() && setsid() < 0))
        return FAIL_ERRNO(err, "cannot set up the sandbox's first process");
    for (struct sandbox_msg msg; sandbox_msg_receive(CHANNEL_FD, &msg);)
        TRY(handle_message(&init, &msg, err));
    return false;
}

bool init_main(struct error *err)
{
    /* Being the first process of a namespace of its own shows that the back end has made them. */
    if (getpid() != 1)
        return FAIL(err, "the sandbox has no process namespace; check that bwrap is the real one");
    return init_serve(CONTROL_BIT(CONTROL_PROCESSES) | CONTROL_BIT(CONTROL_FILES), err);
}
