#include "sandbox/init/supervise.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/file.h"
#include "sandbox/control/exit_status.h"
#include "sandbox/control/sandbox_msg.h"
#include "sandbox/init/domain.h"
#include "sandbox/init/landlock.h"
#include "sandbox/init/write_tracker.h"

/* Nothing is left running when the launcher hears of the end. */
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
        TRY(sandbox_msg_send(CHANNEL_FD,
                             &(struct sandbox_msg){SANDBOX_MSG_STOPPED, .number = WSTOPSIG(ending)},
                             err));
    }
    return true;
}

static void handle_message(const struct supervised *command, const struct sandbox_msg *msg)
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

bool supervise_command(struct supervised *command, char **words, char **environment, bool in_front,
                       struct error *err)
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
        handle_message(command, &msg);
    }
    return FAIL_ERRNO(err, "cannot watch the command");
}
