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
#include "sandbox/init/domain.h"
#include "sandbox/init/notify.h"
#include "sandbox/init/restrictions.h"
#include "sandbox/init/write_tracker.h"
#include "sandbox/plan/plan.h"

/* Init's work once the sandbox is ready: job control for the command, as in a shell. */

struct supervised {
    int streams[3]; /* -1 for the terminal */
    int terminal;   /* the slave side, or -1 */
    bool is_scoped; /* Landlock must keep it from signalling init, which is not process 1 */
    pid_t pid;      /* also its process group */
    struct notifier notifier;
};

/* Kills and reaps every process before it reports the end to the launcher. */
static _Noreturn void finish(const struct sandbox_msg *last)
{
    struct error ignored;
    kill(-1, SIGKILL);
    while (wait(NULL) > 0)
        continue;
    _exit(last && sandbox_msg_send(CHANNEL_FD, last, &ignored) ? 0 : 1);
}

/* Returns only on failure. */
static void become(const struct supervised *command, char **words, char **environment,
                   bool in_front)
{
    sigset_t none;
    sigemptyset(&none);
    setpgid(0, 0);
    if (in_front)
        tcsetpgrp(command->terminal, getpid());
    for (int i = 0; i < (int)COUNT_OF(command->streams); i++) {
        if (dup2(command->streams[i] < 0 ? command->terminal : command->streams[i], i) < 0)
            return;
    }
    sigprocmask(SIG_SETMASK, &none, NULL);
    environ = environment;
    execvp(words[0], words);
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

static bool start(struct supervised *command, char **words, char **environment, bool in_front,
                  struct error *err)
{
    int report[2], cause = 0;
    TRY(notifier_prepare(&command->notifier, err));
    if (pipe2(report, O_CLOEXEC) < 0 || (command->pid = fork()) < 0)
        return FAIL_ERRNO(err, "cannot start the command");
    if (command->pid == 0) {
        /* Our own scope comes first, so that the listener does not take it for the command's. */
        bool is_scoped = !command->is_scoped || landlock_scope();
        int failure = errno;
        notifier_install(&command->notifier);
        errno = failure;
        if (is_scoped)
            become(command, words, environment, in_front);
        _exit(write(report[1], &errno, sizeof errno) < 0);
    }
    close(report[1]);
    domain_set_command(command->pid);
    TRY(notifier_adopt(&command->notifier, err));
    if (read(report[0], &cause, sizeof cause) > 0)
        finish_unstarted(words[0], cause);
    close(report[0]);
    /* A pipe ends when the command closes it, not when we do. */
    for (size_t i = 0; i < COUNT_OF(command->streams); i++)
        file_close(&command->streams[i]);
    return true;
}

static bool reap(const struct supervised *command, struct error *err)
{
    int ending;
    for (pid_t pid; (pid = waitpid(-1, &ending, WNOHANG | WUNTRACED)) > 0;) {
        if (pid != command->pid)
            continue;
        if (!WIFSTOPPED(ending))
            finish(&(struct sandbox_msg){SANDBOX_MSG_EXITED,
                                         .number = (uint64_t)status_of_ending(ending)});
        TRY(SANDBOX_SEND(CHANNEL_FD, err, SANDBOX_MSG_STOPPED, .number = WSTOPSIG(ending)));
    }
    return true;
}

static void control_job(const struct supervised *command, const struct sandbox_msg *msg)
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
static bool take_signal(const struct supervised *command, int signals, struct error *err)
{
    struct signalfd_siginfo got;
    if (read(signals, &got, sizeof got) == sizeof got && got.ssi_signo == SIGHUP)
        kill(-command->pid, SIGHUP);
    return reap(command, err);
}

/* Starts the command and exits when it, or the launcher, has gone. Returns only on failure. */
static bool supervise_command(struct supervised *command, char **words, char **environment,
                              bool in_front, struct error *err)
{
    sigset_t taken;
    sigemptyset(&taken);
    sigaddset(&taken, SIGCHLD);
    sigaddset(&taken, SIGHUP);
    sigaddset(&taken, SIGTTOU); /* so that the terminal can be handed over from the background */
    sigprocmask(SIG_SETMASK, &taken, NULL);

    struct pollfd watched[] = {
        {signalfd(-1, &taken, SFD_CLOEXEC), POLLIN}, {CHANNEL_FD, POLLIN}, {-1, POLLIN}};
    if (watched[0].fd < 0)
        return FAIL_ERRNO(err, "cannot watch the command");
    TRY(start(command, words, environment, in_front, err));
    watched[2].fd = command->notifier.received[0];

    while (TEMP_FAILURE_RETRY(poll(watched, COUNT_OF(watched), write_tracker_tick())) >= 0) {
        struct sandbox_msg msg;
        if (watched[0].revents)
            TRY(take_signal(command, watched[0].fd, err));
        if (watched[2].revents & POLLIN)
            notifier_serve(&command->notifier);
        if (!watched[1].revents)
            continue;
        if (!sandbox_msg_receive(CHANNEL_FD, &msg))
            finish(NULL);
        control_job(command, &msg);
    }
    return FAIL_ERRNO(err, "cannot watch the command");
}

/* The setup, by messages from the launcher. */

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
    return SANDBOX_SEND(CHANNEL_FD, err, SANDBOX_MSG_TERMINAL, .fd = master);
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
