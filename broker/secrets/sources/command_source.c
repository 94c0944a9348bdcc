#include "broker/secrets/sources/command_source.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/queue.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/file.h"
#include "common/timer.h"
#include "policy/host/program.h"
#include "policy/host/source_paths.h"

#define READ_SIZE (16 * KIB)

/* It lasts until its process has been reaped, which may be after its operation has ended. */
struct running_command {
    char *withheld; /* for an error */
    LIST_ENTRY(running_command) link;
    struct async_op *op; /* NULL once the process has been killed */
    char *name;
    pid_t pid;
    int pipe;
    size_t limit;
    struct buf output;
    struct event *readable, *timeout;
};

struct commands {
    struct event_base *loop;
    LIST_HEAD(, running_command) running;
    struct event *sigchld;
};

static struct async_op *stop_watching(struct running_command *command)
{
    timer_free(TAKE(command->readable));
    timer_free(TAKE(command->timeout));
    file_close(&command->pipe);
    buf_free(&command->output);
    return TAKE(command->op);
}

static void free_command(struct running_command *command)
{
    LIST_REMOVE(command, link);
    mem_free(command->name);
    mem_free(command->withheld);
    mem_free(command);
}

/* The process has not been reaped, so its group's id is still its own. */
static struct async_op *kill_command(struct running_command *command)
{
    kill(-command->pid, SIGKILL);
    return stop_watching(command);
}

static void cancel(void *command)
{
    kill_command(command);
}

static bool read_output(struct running_command *command, struct error *err)
{
    struct buf *output = &command->output;
    while (buf_len(output) <= command->limit) {
        ssize_t got = read(command->pipe, buf_reserve(output, READ_SIZE), READ_SIZE);
        if (got == 0)
            event_del(command->readable);
        if (got <= 0)
            return true;
        buf_commit(output, (size_t)got);
    }
    return FAIL(err, "%s prints over %zu bytes; have it print only the secret", command->name,
                command->limit);
}

static void on_readable(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct running_command *command = context;
    if (!read_output(command, &command->op->err))
        async_finish(kill_command(command), ASYNC_FAILED);
}

static void on_timeout(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct running_command *command = context;
    error_format(&command->op->err,
                 "%s did not end in time and was killed; see that it asks nothing, or raise its "
                 "timeout",
                 command->name);
    async_finish(kill_command(command), ASYNC_FAILED);
}

/* The command's standard error is discarded, since it may hold the secret. */
static bool check_status(const struct running_command *command, int status, struct error *err)
{
    const char *name = command->name;
    if (WIFSIGNALED(status))
        return FAIL(err, "%s was ended by signal %d", name, WTERMSIG(status));
    return WEXITSTATUS(status) == 0 ||
           FAIL(err, "%s ended with status %d; run it yourself to see why%s", name,
                WEXITSTATUS(status), command->withheld);
}

/* A command ends when it exits. Its pipe may stay open in a daemon that it has started. */
static void on_exit_of(struct running_command *command, int status)
{
    struct async_op *op = command->op;
    if (op && check_status(command, status, &op->err) && read_output(command, &op->err))
        op->value = secret_new_unlocked(buf_span(&command->output));
    stop_watching(command);
    free_command(command);
    if (op)
        async_finish(op, op->value ? ASYNC_OK : ASYNC_FAILED);
}

static void on_sigchld(evutil_socket_t number, short what, void *context)
{
    (void)number, (void)what;
    struct commands *commands = context;
    for (struct running_command *next, *each = LIST_FIRST(&commands->running); each; each = next) {
        int status;
        next = LIST_NEXT(each, link);
        if (waitpid(each->pid, &status, WNOHANG) == each->pid)
            on_exit_of(each, status);
    }
}

struct commands *commands_new(struct event_base *loop)
{
    struct commands *commands = NEW(struct commands);
    commands->loop = loop;
    commands->sigchld = mem_check(evsignal_new(loop, SIGCHLD, on_sigchld, commands));
    if (event_add(commands->sigchld, NULL) < 0)
        log_fatal("cannot watch for commands to end");
    return commands;
}

void commands_free(struct commands *commands)
{
    if (!commands)
        return;
    for (struct running_command *next, *each = LIST_FIRST(&commands->running); each; each = next) {
        next = LIST_NEXT(each, link);
        free_command(each);
    }
    event_free(commands->sigchld);
    mem_free(commands);
}

static bool start(struct commands *commands, const struct policy *policy,
                  const struct source *source, size_t limit, struct async_op *op, struct error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return FAIL_ERRNO(err, "cannot make a pipe for %s", source->where);
    AUTO_FD int ours = ends[0];
    AUTO_FD int theirs = ends[1];

    pid_t pid = source_start_command(policy, source, theirs, err);
    TRY(pid > 0);
    struct running_command *command = NEW(struct running_command);
    *command =
        (struct running_command){.op = op, mem_strdup(source->where), pid, file_take(&ours), limit};
    command->withheld = program_describe_withheld(&policy->writable);
    LIST_INSERT_HEAD(&commands->running, command, link);

    command->timeout = mem_check(evtimer_new(commands->loop, on_timeout, command));
    command->readable = mem_check(
        event_new(commands->loop, command->pipe, EV_READ | EV_PERSIST, on_readable, command));
    timer_set(command->timeout, source->timeout);
    if (evutil_make_socket_nonblocking(command->pipe) < 0 || event_add(command->readable, NULL) < 0)
        log_fatal("cannot watch a command's output");
    op->cancel = cancel;
    op->job = command;
    return true;
}

void commands_run(struct commands *commands, const struct policy *policy,
                  const struct source *source, size_t limit, struct async_op *op)
{
    /* Even with `cache: 0`, the requests that wait for the value need a moment to use it. */
    op->lifetime.valid = MAX(source->cache, CLOCK_SECOND / 4);
    op->lifetime.fresh = op->lifetime.valid - MIN(source->cache / 10, source->timeout);
    if (!start(commands, policy, source, limit, op, &op->err))
        async_finish(op, ASYNC_FAILED);
}
