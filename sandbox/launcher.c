#include "sandbox/launcher.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/file.h"
#include "sandbox/cleanup.h"
#include "sandbox/control/late_mount.h"
#include "sandbox/control/sandbox_msg.h"
#include "sandbox/home/home_files.h"
#include "sandbox/terminal.h"
#include "sandbox/workspace/overlay_setup.h"
#include "sandbox/workspace/sibling_files.h"

#define START_TIMEOUT_SECONDS 60
#define TYPING_CHECK_MICROSECONDS 200000
#define MESSAGE_SIZE 512
#define KILLED "the sandbox was killed from outside, or ran out of memory"

struct sandbox {
    struct event_base *loop;
    const struct backend *backend;
    const struct plan *plan;
    struct sandbox_owner owner;
    struct launch launch;
    struct event *messages, *deadline, *typing_check;
    struct terminal *terminal;
    struct cleanup cleanup;
    struct sibling_files beside;
    int init; /* a pidfd */
    unsigned applied;
    bool is_asked_to_stop, had_keys_when_frozen;
};

static void end(struct sandbox *sandbox, int status, const char *why)
{
    event_del(sandbox->messages);
    event_del(sandbox->deadline);
    event_del(sandbox->typing_check);
    terminal_free(TAKE(sandbox->terminal));
    sandbox->owner.on_end(sandbox->owner.context, status, why);
}

/* If the send fails the sandbox has died, which the event loop is about to report. */
static void send_or_kill(const struct sandbox *sandbox, const struct sandbox_msg *msg)
{
    struct error ignored;
    if (!sandbox_msg_send(sandbox->launch.channel, msg, &ignored))
        kill(sandbox->launch.pid, SIGKILL);
}

/* If the stages printed an error, replaces `err` with that error and its fix. */
static void explain(const struct sandbox *sandbox, struct error *err)
{
    char message[MESSAGE_SIZE] = "";
    if (pread(sandbox->launch.errors, message, sizeof message - 1, 0) <= 0)
        return;
    message[strcspn(message, "\n")] = '\0';
    const char *fix = sandbox->backend->advise ? sandbox->backend->advise(message) : NULL;
    error_format(err, "the sandbox failed: %s; %s", message,
                 fix ? fix : "`postern doctor` tries each control");
}

static bool become_ready(struct sandbox *sandbox, struct error *err)
{
    unsigned differing = sandbox->applied ^ plan_controls(sandbox->plan);
    if (differing)
        return FAIL(err, "the control \"%s\" is not as requested; run `postern doctor`",
                    control_names[__builtin_ctz(differing)]);
    TRY(cleanup_watch(&sandbox->cleanup, sandbox->init, err));
    event_del(sandbox->deadline);
    sandbox->owner.on_ready(sandbox->owner.context, sandbox->applied);
    return true;
}

/* Stops as the command did, so that the caller's shell sees it, and returns when continued. */
static void suspend(pid_t who)
{
    struct sigaction ours;
    sigaction(SIGTSTP, &(struct sigaction){.sa_handler = SIG_DFL}, &ours);
    kill(who, SIGTSTP);
    sigaction(SIGTSTP, &ours, NULL);
}

static void follow_stop(struct sandbox *sandbox, int number)
{
    struct terminal *terminal = sandbox->terminal;
    bool had_keys = terminal_is_claimed(terminal);
    bool wants_keys = terminal && (number == SIGTTIN || number == SIGTTOU);

    if (wants_keys && !terminal_claim(terminal)) {
        /* No shell is left to bring us to the foreground. */
        send_or_kill(sandbox, &(struct sandbox_msg){SANDBOX_MSG_SIGNAL, .number = SIGHUP});
    } else if (!wants_keys) {
        /* With no terminal, a stop that we did not pass on concerns only the sandbox. */
        if (!had_keys && !sandbox->is_asked_to_stop)
            return;
        terminal_release(terminal);
        /* In raw mode, Ctrl-Z has not reached the other processes of our job. */
        suspend(sandbox->is_asked_to_stop ? getpid() : 0);
        sandbox->is_asked_to_stop = false;
        if (had_keys && terminal_is_foreground(terminal))
            terminal_claim(terminal);
    }
    send_or_kill(sandbox, &(struct sandbox_msg){SANDBOX_MSG_CONTINUE,
                                                .option = terminal_is_claimed(terminal)});
}

/* A command that polls before it reads never asks for the keyboard, so typing gives it. */
static void on_typing_check(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct sandbox *sandbox = context;
    if (!terminal_is_claimed(sandbox->terminal) && terminal_has_unread_line(sandbox->terminal) &&
        terminal_claim(sandbox->terminal))
        send_or_kill(sandbox, &(struct sandbox_msg){SANDBOX_MSG_CONTINUE, .option = true});
}

static bool handle_message(struct sandbox *sandbox, const struct sandbox_msg *msg,
                           struct error *err)
{
    AUTO_FD int fd = msg->fd;
    switch (msg->kind) {
    case SANDBOX_MSG_APPLIED:
        sandbox->applied |= (unsigned)msg->number;
        return true;
    case SANDBOX_MSG_TERMINAL:
        sandbox->terminal = terminal_new(sandbox->loop, file_take(&fd));
        return true;
    case SANDBOX_MSG_READY:
        sandbox->init = file_take(&fd);
        return become_ready(sandbox, err);
    case SANDBOX_MSG_STOPPED:
        follow_stop(sandbox, (int)msg->number);
        return true;
    case SANDBOX_MSG_EXITED:
        end(sandbox, (int)msg->number, msg->error.text[0] ? msg->error.text : NULL);
        return true;
    default:
        return FAIL(err, "%s", msg->error.text);
    }
}

static void on_message(evutil_socket_t channel, short what, void *context)
{
    (void)what;
    struct sandbox *sandbox = context;
    struct error err = {KILLED};
    struct sandbox_msg msg;

    if (!sandbox_msg_receive(channel, &msg))
        explain(sandbox, &err);
    else if (handle_message(sandbox, &msg, &err))
        return;
    end(sandbox, SANDBOX_FAILED, err.text);
}

static void on_deadline(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    end(context, SANDBOX_FAILED,
        "the sandbox takes too long to start; is a mounted directory stuck?");
}

/* No descriptor of the caller's terminal goes in, and no directory: one would lead out again. */
bool sandbox_send_stream(int channel, int stream, int source, bool has_terminal, struct error *err)
{
    struct stat status;
    bool is_terminal = isatty(source);
    if (is_terminal && has_terminal)
        return true;
    AUTO_FD int copy = is_terminal ? open("/dev/null", O_RDWR | O_CLOEXEC)
                                   : fcntl(source, F_DUPFD_CLOEXEC, CHANNEL_FD);
    if (copy < 0 || fstat(copy, &status) < 0)
        return FAIL_ERRNO(err, "cannot pass on descriptor %d", stream);
    if (S_ISDIR(status.st_mode))
        return FAIL(err, "descriptor %d is a directory; redirect it to a file or a pipe", stream);
    return SANDBOX_SEND(channel, err, SANDBOX_MSG_STREAM, .number = (uint64_t)stream, .fd = copy);
}

static bool send_streams(struct sandbox *sandbox, struct error *err)
{
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        TRY(sandbox_set_stream(sandbox, stream, sandbox->plan->streams[stream] ?: stream, err));
    return true;
}

/* A send fails when a stage has already ended. Its own reason then says more than `err` does. */
static bool fail_with_stage_error(const struct sandbox *sandbox, struct error *err)
{
    struct pollfd channel = {sandbox->launch.channel, POLLIN};
    struct sandbox_msg msg;
    while (poll(&channel, 1, 0) > 0 && sandbox_msg_receive(channel.fd, &msg)) {
        file_close(&msg.fd);
        if (msg.kind == SANDBOX_MSG_FAILED)
            return FAIL(err, "%s", msg.error.text);
    }
    explain(sandbox, err);
    return false;
}

static bool launch(struct sandbox *sandbox, struct error *err)
{
    const struct sandbox_msg confine = {SANDBOX_MSG_CONFINE,
                                        .number = plan_controls(sandbox->plan)};
    struct launch *launch = &sandbox->launch;

    launch->errors = file_in_memory(SPAN(""), err);
    TRY(launch->errors >= 0);
    if (!sandbox->backend->start(sandbox->plan, launch, err))
        return fail_with_stage_error(sandbox, err);
    if (!send_streams(sandbox, err) || !sandbox_msg_send(launch->channel, &confine, err)) {
        if (poll(&(struct pollfd){launch->channel}, 1, 0) > 0)
            error_format(err, KILLED);
        return fail_with_stage_error(sandbox, err);
    }
    sandbox->messages = mem_check(
        event_new(sandbox->loop, launch->channel, EV_READ | EV_PERSIST, on_message, sandbox));
    sandbox->deadline = mem_check(evtimer_new(sandbox->loop, on_deadline, sandbox));
    sandbox->typing_check =
        mem_check(event_new(sandbox->loop, -1, EV_PERSIST, on_typing_check, sandbox));
    if (event_add(sandbox->messages, NULL) < 0 ||
        event_add(sandbox->deadline, &(struct timeval){START_TIMEOUT_SECONDS, 0}) < 0)
        return FAIL(err, "cannot watch the sandbox");
    return true;
}

struct sandbox *sandbox_start(struct event_base *loop, const struct backend *backend,
                              const struct plan *plan, const struct sandbox_owner *owner,
                              struct error *err)
{
    struct sandbox *sandbox = NEW(struct sandbox);
    *sandbox = (struct sandbox){
        .loop = loop,
        .backend = backend,
        .plan = plan,
        .owner = *owner,
        .launch = {0, -1, -1, -1, .on_listener = owner->on_listener, .context = owner->context},
        .cleanup = {plan, &sandbox->launch.cgroups},
        .init = -1,
    };
    if (launch(sandbox, err))
        return sandbox;
    sandbox_free(sandbox);
    return NULL;
}

bool sandbox_run(struct sandbox *sandbox, const struct job *job, struct error *err)
{
    int channel = sandbox->launch.channel;
    struct sandbox_msg files = {SANDBOX_MSG_FILES};
    TRY(overlay_update(sandbox->plan, err));
    TRY(late_mount_plan(sandbox->init, sandbox->plan, err));
    TRY(sandbox_msg_set_path(&files, sandbox->plan->home, err));
    TRY(!sandbox->plan->home_files || home_files_place(sandbox->plan, job, sandbox->init, err));
    TRY(sibling_files_watch(&sandbox->beside, sandbox->plan, job, sandbox->init, err));
    TRY(sandbox->plan->home_files || sandbox_msg_send_list(channel, files, &job->files, err));
    TRY(sandbox_msg_send_list(channel, (struct sandbox_msg){SANDBOX_MSG_ENVIRONMENT},
                              &job->environment, err));

    /* In a pipeline others use the terminal too, so the keys are taken only when asked for. */
    bool has_keys = sandbox->terminal && isatty(STDIN_FILENO) && isatty(STDOUT_FILENO) &&
                    terminal_is_foreground(sandbox->terminal) && terminal_claim(sandbox->terminal);
    if (sandbox->terminal)
        event_add(sandbox->typing_check, &(struct timeval){0, TYPING_CHECK_MICROSECONDS});
    return sandbox_msg_send_list(channel,
                                 (struct sandbox_msg){SANDBOX_MSG_RUN, has_keys, job->time_limit},
                                 &job->command, err);
}

int sandbox_init(const struct sandbox *sandbox)
{
    return sandbox->init;
}

int sandbox_sockets(const struct sandbox *sandbox)
{
    return sandbox->launch.sockets;
}

void sandbox_signal(struct sandbox *sandbox, int number)
{
    sandbox->is_asked_to_stop |= number == SIGTSTP;
    if (number == SIGWINCH)
        terminal_resize(sandbox->terminal);
    else
        send_or_kill(sandbox,
                     &(struct sandbox_msg){SANDBOX_MSG_SIGNAL, .number = (uint64_t)number});
}

void sandbox_lend_terminal(struct sandbox *sandbox, bool lends)
{
    struct terminal *terminal = sandbox->terminal;
    if (!terminal)
        return;
    if (!lends) {
        sandbox->had_keys_when_frozen |= terminal_is_claimed(terminal);
        event_del(sandbox->typing_check);
        terminal_release(terminal);
        return;
    }
    if (sandbox->had_keys_when_frozen)
        terminal_claim(terminal);
    sandbox->had_keys_when_frozen = false;
    event_add(sandbox->typing_check, &(struct timeval){0, TYPING_CHECK_MICROSECONDS});
}

struct terminal *sandbox_terminal(const struct sandbox *sandbox)
{
    return sandbox->terminal;
}

bool sandbox_set_stream(struct sandbox *sandbox, int stream, int fd, struct error *err)
{
    return sandbox_send_stream(sandbox->launch.channel, stream, fd, sandbox->plan->has_terminal,
                               err);
}

bool sandbox_add_shell(struct sandbox *sandbox, int channel, struct error *err)
{
    return SANDBOX_SEND(sandbox->launch.channel, err, SANDBOX_MSG_SHELL, .fd = channel);
}

bool sandbox_report_writes(struct sandbox *sandbox, int socket, struct error *err)
{
    return SANDBOX_SEND(sandbox->launch.channel, err, SANDBOX_MSG_WRITES, .fd = socket);
}

void sandbox_free(struct sandbox *sandbox)
{
    if (!sandbox)
        return;
    if (sandbox->messages) {
        event_free(sandbox->messages);
        event_free(sandbox->deadline);
        event_free(sandbox->typing_check);
    }
    file_close(&sandbox->launch.channel);
    file_close(&sandbox->launch.sockets);
    if (sandbox->launch.pid > 0) {
        /* An init that has answered leaves when its channel closes, and is then reaped in turn. */
        bool has_left = cleanup_await(sandbox->init);
        /* The group has any child that bwrap still sets up. Another user's is out of reach. */
        if (has_left || kill(-sandbox->launch.pid, SIGKILL) == 0)
            TEMP_FAILURE_RETRY(waitpid(sandbox->launch.pid, NULL, 0));
    }
    terminal_free(sandbox->terminal);
    sibling_files_finish(&sandbox->beside, cleanup_await(sandbox->init));
    cleanup_finish(&sandbox->cleanup);
    file_close(&sandbox->init);
    file_close(&sandbox->launch.errors);
    strlist_free(&sandbox->launch.cgroups);
    mem_free(sandbox);
}
