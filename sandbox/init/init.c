#include "sandbox/init/init.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/types.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/file.h"
#include "common/spawn.h"
#include "sandbox/control/exit_status.h"
#include "sandbox/control/sandbox_msg.h"
#include "sandbox/files/tree.h"
#include "sandbox/init/child.h"
#include "sandbox/init/restrictions.h"
#include "sandbox/init/shell.h"
#include "sandbox/init/write_tracker.h"
#include "sandbox/plan/plan.h"

/* Init's work once the sandbox is ready: job control for the command, as in a shell. */

/* It waits for signals, the launcher and the command's calls. */
#define OWN_FDS 3

/* Kills and reaps every process before it reports the end to the launcher. */
static _Noreturn void finish(const struct sandbox_msg *last)
{
    struct error ignored;
    kill(-1, SIGKILL);
    while (wait(NULL) > 0)
        continue;
    _exit(last && sandbox_msg_send(CHANNEL_FD, last, &ignored) ? 0 : 1);
}

static _Noreturn void finish_unstarted(const char *name, int cause)
{
    struct sandbox_msg last = {SANDBOX_MSG_EXITED, .number = (uint64_t)status_of_exec_error(cause)};
    if (cause == ENOENT)
        error_format(&last.error,
                     "%s: not found in the sandbox; check the name and PATH, or show its directory "
                     "with --read",
                     name);
    else
        error_format(&last.error, "cannot run %s: %s", name, strerror(cause));
    finish(&last);
}

static bool start(struct child *command, char **words, char **environment, bool in_front,
                  struct error *err)
{
    int report[2], cause = 0;
    if (pipe2(report, O_CLOEXEC) < 0)
        return FAIL_ERRNO(err, "cannot start the command");
    TRY(child_start(command, words, environment,
                    in_front ? CHILD_IN_FOREGROUND : CHILD_IN_BACKGROUND, report[1], err));
    close(report[1]);
    domain_set_child(0, command->pid);
    if (read(report[0], &cause, sizeof cause) > 0)
        finish_unstarted(words[0], cause);
    close(report[0]);
    child_close_streams(command);
    return true;
}

static bool reap(const struct child *command, struct error *err)
{
    int ending;
    for (pid_t pid; (pid = waitpid(-1, &ending, WNOHANG | WUNTRACED)) > 0;) {
        if (!WIFSTOPPED(ending))
            shells_reap(pid, ending);
        if (pid != command->pid)
            continue;
        if (!WIFSTOPPED(ending))
            finish(&(struct sandbox_msg){SANDBOX_MSG_EXITED,
                                         .number = (uint64_t)status_of_ending(ending)});
        TRY(SANDBOX_SEND(CHANNEL_FD, err, SANDBOX_MSG_STOPPED, .number = WSTOPSIG(ending)));
    }
    return true;
}

static void control_job(const struct child *command, const struct sandbox_msg *msg)
{
    int number = (int)msg->number;
    if (msg->kind == SANDBOX_MSG_CONTINUE) {
        tcsetpgrp(command->terminal, msg->option ? command->pid : getpgrp());
        kill(-command->pid, SIGCONT);
        return;
    }
    /* What a terminal sends goes to the whole job. */
    bool is_for_job =
        number == SIGINT || number == SIGQUIT || number == SIGTSTP || number == SIGHUP;
    if (!is_for_job || kill(-command->pid, number) < 0)
        kill(command->pid, number);
}

/* The kernel tells only the leader of a session that its terminal has hung up. */
static bool take_signal(const struct child *command, int signals, struct error *err)
{
    struct signalfd_siginfo got;
    if (read(signals, &got, sizeof got) == sizeof got && got.ssi_signo == SIGHUP)
        kill(-command->pid, SIGHUP);
    return reap(command, err);
}

/* Starts the command and exits when it, or the launcher, has gone. Returns only on failure. */
static bool supervise_command(struct child *command, char **words,
                              const struct strlist *environment, bool in_front, struct error *err)
{
    sigset_t taken;
    sigemptyset(&taken);
    sigaddset(&taken, SIGCHLD);
    sigaddset(&taken, SIGHUP);
    sigaddset(&taken, SIGTTOU); /* so that the terminal can be handed over from the background */
    sigprocmask(SIG_SETMASK, &taken, NULL);

    struct pollfd watched[OWN_FDS + SHELL_FDS_MAX] = {
        {signalfd(-1, &taken, SFD_CLOEXEC), POLLIN}, {CHANNEL_FD, POLLIN}, {-1, POLLIN}};
    if (watched[0].fd < 0)
        return FAIL_ERRNO(err, "cannot watch the command");
    TRY(start(command, words, environment->items, in_front, err));
    watched[2].fd = command->notifier.received[0];

    for (;;) {
        size_t shell_fds = shells_watch(watched + OWN_FDS);
        struct sandbox_msg msg;
        if (TEMP_FAILURE_RETRY(poll(watched, OWN_FDS + shell_fds, write_tracker_tick())) < 0)
            return FAIL_ERRNO(err, "cannot watch the command");
        shells_serve(watched + OWN_FDS, shell_fds);
        if (watched[0].revents)
            TRY(take_signal(command, watched[0].fd, err));
        if (watched[2].revents & POLLIN)
            notifier_serve(&command->notifier);
        if (!watched[1].revents)
            continue;
        if (!sandbox_msg_receive(CHANNEL_FD, &msg))
            finish(NULL);
        if (msg.kind == SANDBOX_MSG_SHELL)
            shell_add(msg.fd, command->notifier.controls, environment);
        else
            control_job(command, &msg);
    }
}

/* The setup, by messages from the launcher. */

struct init {
    struct child command;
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

static bool open_terminal(struct init *init, struct error *err)
{
    TRY(child_open_terminal(&init->command, CHANNEL_FD, err));
    if (ioctl(init->command.terminal, TIOCSCTTY, 0) < 0)
        return FAIL_ERRNO(err, "cannot make a terminal in the sandbox");
    init->applied |= CONTROL_BIT(CONTROL_TERMINAL);
    return true;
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

static void on_time_limit(int number)
{
    const int cause = errno;
    (void)number;
    kill(-1, SIGKILL);
    errno = cause;
}

/* P7: a command that stops suspends the launcher with its timer, and init may be waiting for that.
 */
static void limit_time(unsigned seconds)
{
    if (seconds &&
        sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_time_limit, .sa_flags = SA_RESTART},
                  NULL) == 0)
        alarm(seconds);
}

static bool confine(struct init *init, unsigned controls, struct error *err)
{
    if (controls & CONTROL_BIT(CONTROL_TERMINAL))
        TRY(open_terminal(init, err));
    init->command.notifier.controls = controls;
    TRY(check_privileges(err) && landlock_apply(controls, init->command.streams, err) &&
        filter_apply(err));
    init->applied |= CONTROL_BIT(CONTROL_NO_CAPABILITIES) | CONTROL_BIT(CONTROL_NO_NEW_PRIVS) |
                     CONTROL_BIT(CONTROL_SECCOMP) | (controls & plan_landlock_controls());

    AUTO_FD int self = (int)syscall(SYS_pidfd_open, getpid(), 0);
    if (self < 0)
        return FAIL_ERRNO(err, "cannot open a pidfd, which needs Linux 5.3");
    return SANDBOX_SEND(CHANNEL_FD, err, SANDBOX_MSG_APPLIED, .number = init->applied) &&
           SANDBOX_SEND(CHANNEL_FD, err, SANDBOX_MSG_READY, .fd = self);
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
    case SANDBOX_MSG_STREAM:
        child_set_stream(&init->command, msg->number, file_take(&fd));
        return true;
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
        limit_time((unsigned)msg->number);
        return supervise_command(&init->command, command.items, &init->environment, msg->option,
                                 err);
    default:
        return FAIL(err, "internal error: init got a message of kind %d", msg->kind);
    }
}

bool init_serve(unsigned applied, struct error *err)
{
    struct init init = {.command = CHILD_NONE, .applied = applied};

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
