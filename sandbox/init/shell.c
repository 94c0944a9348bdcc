#include "sandbox/init/shell.h"

#include <signal.h>

#include "common/file.h"
#include "sandbox/control/exit_status.h"
#include "sandbox/control/sandbox_msg.h"
#include "sandbox/init/child.h"
#include "sandbox/plan/plan.h"

static struct shell {
    int channel; /* -1 once it has closed */
    struct child child;
    struct strlist environment;
    const struct strlist *inherited;
} shells[SHELLS_MAX];
/* Of the entries that have ever been used. */
static size_t count;

/* What a shell has left running in the background still needs its notifier. */
static bool is_in_use(const struct shell *shell)
{
    return shell->channel >= 0 || shell->child.pid || shell->child.notifier.received[0] >= 0;
}

static void set_pid(struct shell *shell, pid_t pid)
{
    shell->child.pid = pid;
    domain_set_child(1 + (size_t)(shell - shells), pid);
}

void shell_add(int channel, unsigned controls, const struct strlist *environment)
{
    struct shell *shell = shells;
    while (shell < shells + count && is_in_use(shell))
        shell++;
    if (shell == shells + SHELLS_MAX) {
        struct sandbox_msg refusal = {SANDBOX_MSG_FAILED};
        struct error ignored;
        error_format(&refusal.error, "the sandbox has %d shells or their background jobs; end some",
                     SHELLS_MAX);
        (void)!sandbox_msg_send(channel, &refusal, &ignored);
        file_close(&channel);
        return;
    }
    count += shell == shells + count;
    *shell = (struct shell){channel, CHILD_NONE, .inherited = environment};
    shell->child.notifier.controls = controls;
    shell->child.notifier.may_end = true;
}

/* `last` may be NULL. */
static void hang_up(struct shell *shell, const struct sandbox_msg *last)
{
    struct error ignored;
    if (last)
        (void)!sandbox_msg_send(shell->channel, last, &ignored);
    if (shell->child.pid) {
        kill(-shell->child.pid, SIGHUP);
        kill(-shell->child.pid, SIGCONT);
    }
    file_close(&shell->channel);
    file_close(&shell->child.terminal);
    child_close_streams(&shell->child);
    strlist_free(&shell->environment);
}

static bool start(struct shell *shell, int packed, struct error *err)
{
    AUTO_STRLIST struct strlist words = {0};
    struct child *child = &shell->child;

    TRY(strlist_unpack(&words, packed, err));
    for (size_t i = 0; i < shell->inherited->count; i++) {
        struct span value = span_of(shell->inherited->items[i]);
        AUTO_FREE char *name = span_dup(span_take_until(&value, '='));
        environment_add(&shell->environment, name, value.len ? value.ptr : "");
    }
    if (!child_start(child, words.items, shell->environment.items, CHILD_IN_OWN_SESSION, -1, err)) {
        if (child->pid)
            kill(child->pid, SIGKILL);
        notifier_close(&child->notifier);
        return false;
    }
    set_pid(shell, child->pid);
    child_close_streams(child);
    return true;
}

static bool handle_message(struct shell *shell, const struct sandbox_msg *msg, struct error *err)
{
    AUTO_FD int fd = msg->fd;
    if (shell->child.pid) {
        kill(-shell->child.pid, msg->kind == SANDBOX_MSG_SIGNAL ? (int)msg->number : 0);
        return true;
    }
    switch (msg->kind) {
    case SANDBOX_MSG_STREAM:
        child_set_stream(&shell->child, msg->number, file_take(&fd));
        return true;
    case SANDBOX_MSG_CONFINE:
        return child_open_terminal(&shell->child, shell->channel, err);
    case SANDBOX_MSG_ENVIRONMENT:
        return strlist_unpack(&shell->environment, fd, err);
    case SANDBOX_MSG_RUN:
        return start(shell, fd, err);
    default:
        return FAIL(err, "internal error: a shell got a message of kind %d", msg->kind);
    }
}

size_t shells_watch(struct pollfd *watched)
{
    for (size_t i = 0; i < count; i++) {
        watched[2 * i] = (struct pollfd){shells[i].channel, POLLIN};
        watched[2 * i + 1] = (struct pollfd){shells[i].child.notifier.received[0], POLLIN};
    }
    return 2 * count;
}

void shells_serve(const struct pollfd *watched, size_t watched_count)
{
    for (size_t i = 0; 2 * i < watched_count; i++) {
        struct shell *shell = &shells[i];
        struct sandbox_msg msg, failure = {SANDBOX_MSG_FAILED};

        if (watched[2 * i + 1].revents && !notifier_serve(&shell->child.notifier))
            notifier_close(&shell->child.notifier);
        if (!watched[2 * i].revents)
            continue;
        if (!sandbox_msg_receive(shell->channel, &msg))
            hang_up(shell, NULL);
        else if (!handle_message(shell, &msg, &failure.error))
            hang_up(shell, &failure);
    }
}

void shells_reap(pid_t pid, int ending)
{
    for (struct shell *shell = shells; shell < shells + count; shell++) {
        if (shell->child.pid != pid)
            continue;
        set_pid(shell, 0);
        hang_up(shell, &(struct sandbox_msg){SANDBOX_MSG_EXITED,
                                             .number = (uint64_t)status_of_ending(ending)});
    }
}
