/* postern shell: opens a shell in the sandbox of a live run, with the agent's rights and no more.
 */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/client/admin_api.h"
#include "cli/cmdline/document.h"
#include "cli/run/shell_socket.h"
#include "common/file.h"
#include "common/timer.h"
#include "sandbox/control/sandbox_msg.h"
#include "sandbox/terminal.h"

#define ANSWER_TIMEOUT_SECONDS 30
/* Between questions, while the run holds output back. */
#define RETRY_MS 250

/* The user's shell may be in a directory that the sandbox does not show. */
#define START_SHELL "[ -x \"$SHELL\" ] && exec \"$SHELL\"; exec /bin/sh"

static const int handled_signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGWINCH};

struct shell_call {
    int run, init; /* connections to the run's launcher and to its sandbox */
    struct event_base *loop;
    struct event *messages, *retry, *signals[COUNT_OF(handled_signals)];
    struct terminal *terminal;
    struct relay *relays[RELAY_COUNT];
    bool is_over;
    int status;
    struct error *err;
};

/* Choosing the run. With no id it is the only one, or the only one in this directory. */

static bool is_wanted(const json_t *session, const char *id, const char *directory)
{
    return json_object_get(session, "command") &&
           (!id || strcmp(document_text(session, "id"), id) == 0) &&
           (!directory || strcmp(document_text(session, "directory"), directory) == 0);
}

static size_t count_wanted(const json_t *sessions, const char *id, const char *directory,
                           const json_t **last)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(sessions); i++) {
        if (is_wanted(json_array_get(sessions, i), id, directory)) {
            *last = json_array_get(sessions, i);
            count++;
        }
    }
    return count;
}

static bool connect_to_run(struct shell_call *call, const struct arguments *arguments,
                           struct error *err)
{
    const char *id = arguments->operand_count ? arguments->operands[0] : NULL;
    AUTO_ADMIN struct admin_client admin = {0};
    json_auto_t *sessions = json_array();
    AUTO_FREE char *here = realpath(".", NULL);
    const json_t *session = NULL;

    TRY(admin_client_open_live(&admin, arguments, err));
    if (!admin_list_all(sessions, &admin, "/v1/sessions") && !id)
        return FAIL(err, "give the session's ID, since not every instance has answered");
    size_t count = count_wanted(sessions, id, NULL, &session);
    if (count == 0)
        return FAIL(err, "no `postern run` %s%.64s; `postern session list` shows the sessions",
                    id ? "has the session " : "is running", id ?: "");
    if (count > 1 && count_wanted(sessions, id, here, &session) != 1)
        return FAIL(err, "%zu runs are live; give the ID of one from `postern session list`",
                    count);

    AUTO_FREE char *path =
        state_instance_path(admin.state, document_text(session, "instance"), SHELL_SOCKET);
    call->run = state_connect(path, err);
    return call->run >= 0;
}

/* The shell. */

static void end(struct shell_call *call, int status, const char *why)
{
    if (call->is_over)
        return;
    call->is_over = true;
    call->status = status;
    error_format(call->err, "%s", why);
}

static const char *why_silent(void)
{
    return errno == EAGAIN ? "the run does not answer; if it is suspended, continue it with `fg`"
                           : "the sandbox has ended";
}

static bool expect(int channel, enum sandbox_msg_kind kind, int *fd, struct error *err)
{
    struct sandbox_msg msg;
    setsockopt(channel, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ANSWER_TIMEOUT_SECONDS},
               sizeof(struct timeval));
    errno = 0;
    if (!sandbox_msg_receive(channel, &msg))
        return FAIL(err, "%s", why_silent());
    *fd = msg.fd;
    return msg.kind == kind || FAIL(err, "%s", msg.error.text);
}

/* P1: as the command's output does, the shell's waits if a hidden file may have been read. */
static bool may_show(void *context)
{
    struct shell_call *call = context;
    char answer = 0;

    errno = 0;
    if (call->run >= 0 && (send(call->run, &answer, 1, MSG_NOSIGNAL) != 1 ||
                           TEMP_FAILURE_RETRY(recv(call->run, &answer, 1, 0)) != 1)) {
        end(call, SANDBOX_FAILED, why_silent());
        file_close(&call->run);
    }
    if (!answer)
        timer_set(call->retry, RETRY_MS);
    return answer;
}

static void on_retry(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct shell_call *call = context;
    terminal_set_gate(call->terminal, (struct relay_gate){may_show, call});
    for (size_t i = 0; i < RELAY_COUNT; i++)
        relay_resume(call->relays[i]);
}

static void on_message(evutil_socket_t channel, short what, void *context)
{
    (void)what;
    struct sandbox_msg msg;
    if (!sandbox_msg_receive(channel, &msg))
        end(context, SANDBOX_FAILED, "the sandbox has ended");
    else
        end(context, msg.kind == SANDBOX_MSG_EXITED ? (int)msg.number : SANDBOX_FAILED,
            msg.error.text);
}

/* Closing the channel hangs the shell up. */
static void on_signal(evutil_socket_t number, short what, void *context)
{
    (void)what;
    struct shell_call *call = context;
    struct error ignored;

    if (number == SIGWINCH)
        terminal_resize(call->terminal);
    else if ((number != SIGINT && number != SIGQUIT) ||
             !SANDBOX_SEND(call->init, &ignored, SANDBOX_MSG_SIGNAL, .number = (uint64_t)number))
        end(call, STATUS_SIGNALLED + number, "");
}

static bool send_streams(struct shell_call *call, struct error *err)
{
    const struct relay_gate gate = {may_show, call};
    /* Files too: the sandbox's Landlock rules would not let a shell open one as /dev/stdout. */
    const bool wanted[RELAY_COUNT] = {!isatty(STDOUT_FILENO), !isatty(STDERR_FILENO)};
    int master = -1, inputs[RELAY_COUNT];

    if (terminal_is_present()) {
        TRY(SANDBOX_SEND(call->init, err, SANDBOX_MSG_CONFINE) &&
            expect(call->init, SANDBOX_MSG_TERMINAL, &master, err));
        call->terminal = terminal_new(call->loop, master);
        terminal_set_gate(call->terminal, gate);
    }
    bool is_sent = relay_open_outputs(call->loop, gate, wanted, call->relays, inputs, err) &&
                   sandbox_send_stream(call->init, STDIN_FILENO, STDIN_FILENO, call->terminal, err);
    for (int i = 0; i < RELAY_COUNT; i++) {
        int stream = STDOUT_FILENO + i;
        is_sent =
            is_sent && sandbox_send_stream(call->init, stream, inputs[i] < 0 ? stream : inputs[i],
                                           call->terminal, err);
        file_close(&inputs[i]);
    }
    return is_sent;
}

static bool start(struct shell_call *call, struct error *err)
{
    AUTO_STRLIST struct strlist environment = {0};
    AUTO_STRLIST struct strlist words = {0};

    environment_add(&environment, "TERM", getenv("TERM"));
    environment_add(&environment, "COLORTERM", getenv("COLORTERM"));
    STRLIST_ADD(&words, "/bin/sh", "-c", START_SHELL);

    TRY(expect(call->run, SANDBOX_MSG_SHELL, &call->init, err));
    bool is_sent =
        send_streams(call, err) &&
        sandbox_msg_send_list(call->init, (struct sandbox_msg){SANDBOX_MSG_ENVIRONMENT},
                              &environment, err) &&
        sandbox_msg_send_list(call->init, (struct sandbox_msg){SANDBOX_MSG_RUN}, &words, err);
    /* If init has closed the channel, its last message says why. */
    TRY(is_sent || errno == EPIPE || errno == ECONNRESET);

    call->messages = mem_check(event_new(call->loop, call->init, EV_READ, on_message, call));
    event_add(call->messages, NULL);
    for (size_t i = 0; i < COUNT_OF(handled_signals); i++) {
        call->signals[i] = mem_check(evsignal_new(call->loop, handled_signals[i], on_signal, call));
        event_add(call->signals[i], NULL);
    }
    if (call->terminal && isatty(STDIN_FILENO))
        terminal_claim(call->terminal);
    return true;
}

static void shell_call_free(struct shell_call *call)
{
    /* Signals get their default actions back, and so can end the wait for a slow reader. */
    for (size_t i = 0; i < COUNT_OF(call->signals); i++)
        timer_free(call->signals[i]);
    timer_free(call->messages);
    file_close(&call->init);
    terminal_free(TAKE(call->terminal));
    for (size_t i = 0; i < RELAY_COUNT; i++) {
        relay_close(call->relays[i]);
        while (relay_is_writing(call->relays[i]))
            event_base_loop(call->loop, EVLOOP_ONCE);
        relay_free(TAKE(call->relays[i]));
    }
    event_free(call->retry);
    event_base_free(call->loop);
    file_close(&call->run);
}

static enum status run(const struct arguments *arguments, struct error *err)
{
    AUTO(shell_call_free)
    struct shell_call call = {-1, -1, mem_check(event_base_new()), .err = err};
    call.retry = mem_check(evtimer_new(call.loop, on_retry, &call));

    if (!connect_to_run(&call, arguments, err) || !start(&call, err)) {
        call.is_over = true;
        return (enum status)SANDBOX_FAILED;
    }
    while (!call.is_over)
        event_base_loop(call.loop, EVLOOP_ONCE);
    return (enum status)call.status;
}

const struct command command_shell = {
    .name = "shell",
    .operands = "[ID]",
    .summary = "Open a shell in a running sandbox",
    .details =
        "It has the agent's files, variables and network. With no ID it takes the only run,\n"
        "or the only one in this directory. The exit status is the shell's, or 125.",
    .takes_instance = true,
    .run = run,
};
