/* command:PROGRAM ARGUMENT..., what a program prints. Its standard error may hold anything. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/queue.h>
#include <sys/wait.h>
#include <unistd.h>

#include "broker/secrets/sources/source.h"
#include "common/file.h"
#include "common/timer.h"
#include "policy/policy_sources.h"

#define READ_SIZE (16 * KIB)

/* It lasts until its process has been reaped, which may be after its errand has ended. */
struct child {
    LIST_ENTRY(child) link;
    struct errand *errand; /* NULL once it has been killed */
    char *name;
    pid_t pid;
    int output;
    struct event *readable, *limit;
};

struct commands {
    LIST_HEAD(, child) children;
    struct event *exited;
};

static struct errand *stop_watching(struct child *child)
{
    timer_free(TAKE(child->readable));
    timer_free(TAKE(child->limit));
    file_close(&child->output);
    return TAKE(child->errand);
}

static void free_child(struct child *child)
{
    LIST_REMOVE(child, link);
    mem_free(child->name);
    mem_free(child);
}

/* The process has not been reaped, so its group's id is still its own. */
static struct errand *kill_child(struct child *child)
{
    kill(-child->pid, SIGKILL);
    return stop_watching(child);
}

static void cancel(struct errand *errand)
{
    kill_child(errand->doing);
}

/* Takes what has been printed so far. False if that is too much. */
static bool drain(struct child *child)
{
    struct buf *bytes = &child->errand->bytes;
    while (buf_len(bytes) <= SOURCE_SIZE_MAX) {
        ssize_t got = read(child->output, buf_reserve(bytes, READ_SIZE), READ_SIZE);
        if (got == 0)
            event_del(child->readable);
        if (got <= 0)
            return true;
        buf_commit(bytes, (size_t)got);
    }
    return FAIL(&child->errand->err, "%s prints over %zu bytes; have it print only the secret",
                child->name, SOURCE_SIZE_MAX);
}

static void on_readable(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    if (!drain(context))
        errand_end(kill_child(context), ERRAND_FAILED);
}

static void on_limit(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct child *child = context;
    error_format(&child->errand->err,
                 "%s did not end in time and was killed; see that it asks nothing, or raise its "
                 "timeout",
                 child->name);
    errand_end(kill_child(child), ERRAND_FAILED);
}

static bool check_status(struct child *child, int status)
{
    if (WIFSIGNALED(status))
        return FAIL(&child->errand->err, "%s was ended by signal %d", child->name,
                    WTERMSIG(status));
    return WEXITSTATUS(status) == 0 ||
           FAIL(&child->errand->err, "%s ended with status %d; run it yourself to see why",
                child->name, WEXITSTATUS(status));
}

/* The exit is the end, and not the pipe's closing: a daemon that it has started may keep that. */
static void finish(struct child *child, int status)
{
    bool is_good = child->errand && check_status(child, status) && drain(child);
    struct errand *errand = stop_watching(child);
    free_child(child);
    if (errand)
        errand_end(errand, is_good ? ERRAND_OK : ERRAND_FAILED);
}

static void on_sigchld(evutil_socket_t number, short what, void *context)
{
    (void)number, (void)what;
    struct commands *commands = context;
    struct child *next;
    for (struct child *child = LIST_FIRST(&commands->children); child; child = next) {
        int status;
        next = LIST_NEXT(child, link);
        if (waitpid(child->pid, &status, WNOHANG) == child->pid)
            finish(child, status);
    }
}

static struct commands *commands_of(struct sources *sources)
{
    if (!sources->commands) {
        struct commands *commands = sources->commands = NEW(struct commands);
        commands->exited = mem_check(evsignal_new(sources->loop, SIGCHLD, on_sigchld, commands));
        if (event_add(commands->exited, NULL) < 0)
            log_fatal("cannot watch for commands to end");
    }
    return sources->commands;
}

void source_free_commands(struct commands *commands)
{
    if (!commands)
        return;
    struct child *next;
    for (struct child *child = LIST_FIRST(&commands->children); child; child = next) {
        next = LIST_NEXT(child, link);
        free_child(child);
    }
    event_free(commands->exited);
    mem_free(commands);
}

static bool start(struct sources *sources, const struct source *source, struct errand *errand)
{
    struct commands *commands = commands_of(sources);
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return FAIL_ERRNO(&errand->err, "cannot make a pipe for %s", source->where);
    AUTO_FD int ours = ends[0];
    AUTO_FD int theirs = ends[1];

    pid_t pid = inputs_start_command(sources->policy, source, theirs, &errand->err);
    REQUIRE(pid > 0);
    struct child *child = NEW(struct child);
    *child = (struct child){.errand = errand, mem_strdup(source->where), pid, file_take(&ours)};
    LIST_INSERT_HEAD(&commands->children, child, link);

    child->limit = mem_check(evtimer_new(sources->loop, on_limit, child));
    child->readable = mem_check(
        event_new(sources->loop, child->output, EV_READ | EV_PERSIST, on_readable, child));
    timer_set(child->limit, source->timeout);
    if (evutil_make_socket_nonblocking(child->output) < 0 || event_add(child->readable, NULL) < 0)
        log_fatal("cannot watch a command's output");
    errand->cancel = cancel;
    errand->doing = child;
    return true;
}

void source_command(struct sources *sources, const struct source *source, struct errand *errand)
{
    /* Those who wait for the value need a moment to use it. */
    errand->valid_for = MAX(source->cache, CLOCK_SECOND / 4);
    errand->fresh_for = errand->valid_for - MIN(source->cache / 10, source->timeout);
    if (!start(sources, source, errand))
        errand_end(errand, ERRAND_FAILED);
}
