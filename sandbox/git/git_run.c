#include "sandbox/git/git_run.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <poll.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/file.h"
#include "common/spawn.h"
#include "sandbox/plan/trusted.h"

#define MESSAGES_MAX 600
#define FILTER_MAX 128
#define READ_SIZE (64 * KIB)
#define WAIT_STEP (CLOCK_SECOND / 5)

/* Git could not start any of these programs, but it would fail or complain when it tried. */
static const char *const overrides[] = {
    "core.hooksPath=/dev/null", "core.fsmonitor=false",    "core.alternateRefsCommand=",
    "maintenance.auto=false",   "log.showSignature=false", "gc.auto=0",
    "submodule.recurse=false",  "commit.gpgSign=false",    "color.ui=false",
};

/* The variables that decide which config files the user's own git reads. */
static const char *const user_variables[] = {"HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL",
                                             "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"};

static const char *find_git(void)
{
    static char *program;
    if (program)
        return program;
    /* The working directory is about to become an agent's, so no git in it is trusted. */
    AUTO_FREE char *here = realpath(".", NULL);
    struct plan plan = {.home = (char *)"/", .directory = here};
    program = trusted_find_program(&plan, "git");
    return program;
}

bool git_is_installed(void)
{
    return find_git() != NULL;
}

/* P7: one seccomp filter defeats every setting that names a program, including future ones. */
static bool add_rules(scmp_filter_ctx rules)
{
    const uint32_t refuse = SCMP_ACT_ERRNO(EPERM);
    /* clone3 hides its flags from a filter. On ENOSYS the C library makes threads with clone. */
    return seccomp_rule_add(rules, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), 0) == 0 &&
           seccomp_rule_add(rules, refuse, SCMP_SYS(clone), 1,
                            SCMP_A0(SCMP_CMP_MASKED_EQ, CLONE_THREAD, 0)) == 0 &&
           seccomp_rule_add(rules, refuse, SCMP_SYS(fork), 0) == 0 &&
           seccomp_rule_add(rules, refuse, SCMP_SYS(vfork), 0) == 0 &&
           seccomp_rule_add(rules, refuse, SCMP_SYS(socket), 0) == 0;
}

static bool compile_filter(struct sock_fprog *filter, struct error *err)
{
    static struct sock_filter code[FILTER_MAX];
    static ssize_t size;

    if (size <= 0) {
        AUTO_FD int fd = memfd_create("filter", MFD_CLOEXEC);
        scmp_filter_ctx rules = mem_check(seccomp_init(SCMP_ACT_ALLOW));
        if (fd >= 0 && add_rules(rules) && seccomp_export_bpf(rules, fd) == 0)
            size = pread(fd, code, sizeof code, 0);
        seccomp_release(rules);
    }
    if (size <= 0 || (size_t)size == sizeof code)
        return FAIL(err, "cannot build the seccomp filter that confines git");
    *filter = (struct sock_fprog){(unsigned short)((size_t)size / sizeof *code), code};
    return true;
}

static void fill_environment(struct strlist *environment, const struct git_call *call)
{
    const struct repository *repository = call->repository;

    strlist_add_all(environment, call->environment);
    /* With these set, git searches for no repository, and trusts no `.git` or `commondir`. */
    environment_add(environment, "GIT_DIR", repository ? repository->git_dir : "/dev/null");
    if (repository) {
        environment_add(environment, "GIT_COMMON_DIR", repository->common_dir);
        environment_add(environment, "GIT_WORK_TREE", repository->top);
    }
    if (call->reads_user_config) {
        for (size_t i = 0; i < COUNT_OF(user_variables); i++)
            environment_add(environment, user_variables[i], getenv(user_variables[i]));
    } else {
        environment_add(environment, "HOME", "/dev/null");
        environment_add(environment, "GIT_CONFIG_GLOBAL", "/dev/null");
        environment_add(environment, "GIT_CONFIG_NOSYSTEM", "1");
    }
    environment_add(environment, "LC_ALL", "C");
    environment_add(environment, "GIT_NO_LAZY_FETCH", "1");
    environment_add(environment, "GIT_NO_REPLACE_OBJECTS", "1");
    environment_add(environment, "GIT_LITERAL_PATHSPECS", "1");
    environment_add(environment, "GIT_OPTIONAL_LOCKS", "0");
    environment_add(environment, "GIT_TERMINAL_PROMPT", "0");
}

/* Reads until git has closed both pipes, which it does by exiting. `pipes[0]` may be -1. */
static bool collect(const struct git_call *call, const int pipes[2], struct buf *out,
                    struct buf *messages, struct error *err)
{
    int seconds = call->timeout_seconds ?: GIT_TIMEOUT_SECONDS;
    int64_t deadline = clock_steady() + seconds * CLOCK_SECOND;
    size_t limit = call->output_max ?: GIT_OUTPUT_MAX, before = buf_len(out);
    struct pollfd waits[] = {{pipes[0], POLLIN, 0}, {pipes[1], POLLIN, 0}};
    struct buf *targets[] = {out, messages};

    while (waits[0].fd >= 0 || waits[1].fd >= 0) {
        int64_t left = deadline - clock_steady();
        if (left <= 0)
            return FAIL(err, "git %s did not finish in %d seconds", call->arguments[0], seconds);
        int ready = poll(waits, COUNT_OF(waits), (int)MIN(left, WAIT_STEP));
        if (ready == 0 && call->goes_on && !call->goes_on(call->context))
            return FAIL(err, "git %s was interrupted", call->arguments[0]);
        if (ready < 0 && errno != EINTR)
            return FAIL_ERRNO(err, "cannot wait for git");
        for (size_t i = 0; ready > 0 && i < COUNT_OF(waits); i++) {
            if (!waits[i].revents)
                continue;
            ssize_t count = TEMP_FAILURE_RETRY(
                read(waits[i].fd, buf_reserve(targets[i], READ_SIZE), READ_SIZE));
            if (count < 0)
                return FAIL_ERRNO(err, "cannot read from git");
            buf_commit(targets[i], (size_t)count);
            if (count == 0)
                waits[i].fd = -1;
        }
        /* Keep the end of git's messages, where it says why it failed. */
        if (buf_len(messages) > MESSAGES_MAX)
            buf_consume(messages, buf_len(messages) - MESSAGES_MAX);
        if (buf_len(out) - before > limit)
            return FAIL(err, "git %s printed over %zu bytes", call->arguments[0], limit);
    }
    return true;
}

static bool check_exit_status(const struct git_call *call, int status, struct buf *messages,
                              struct error *err)
{
    if (!WIFEXITED(status))
        return FAIL(err, "git %s was ended by signal %d", call->arguments[0], WTERMSIG(status));
    if (call->status)
        *call->status = WEXITSTATUS(status);
    if (call->status || WEXITSTATUS(status) == 0)
        return true;
    /* The messages can quote names that an agent chose, and they go to a terminal. */
    for (size_t i = 0; i < buf_len(messages); i++) {
        if (ascii_is_control(buf_bytes(messages)[i]))
            buf_bytes(messages)[i] = ' ';
    }
    return FAIL(err, "git %s failed with status %d: %.*s", call->arguments[0], WEXITSTATUS(status),
                SPAN_ARGS(span_trim(buf_span(messages))));
}

static bool open_pipe(int *reader, int *writer, struct error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return FAIL_ERRNO(err, "cannot make a pipe for git");
    *reader = ends[0];
    *writer = ends[1];
    return true;
}

static bool run(const struct git_call *call, struct spawn_options *options, struct buf *out,
                struct error *err)
{
    AUTO_BUF struct buf messages = {0};
    AUTO_FD int input = call->input_fd ? -1 : file_in_memory(call->input, err);
    AUTO_FD int output = -1;
    AUTO_FD int output_end = -1;
    AUTO_FD int errors = -1;
    AUTO_FD int errors_end = -1;
    int status = 0;

    TRY((call->input_fd || input >= 0) && open_pipe(&errors, &errors_end, err) &&
        (call->output_fd || open_pipe(&output, &output_end, err)));
    options->fds[STDIN_FILENO] = call->input_fd ?: input;
    options->fds[STDOUT_FILENO] = call->output_fd ?: output_end;
    options->fds[STDERR_FILENO] = errors_end;
    pid_t pid = spawn_process(options, err);
    if (pid < 0)
        return FAIL_ERRNO(err, "cannot start %s in %s", options->path, options->directory);
    file_close(&output_end);
    file_close(&errors_end);

    bool has_ended = collect(call, (int[]){output, errors}, out, &messages, err);
    if (!has_ended)
        kill(pid, SIGKILL);
    if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return FAIL_ERRNO(err, "cannot wait for git");
    return has_ended && check_exit_status(call, status, &messages, err);
}

bool git_run(const struct git_call *call, struct buf *out, struct error *err)
{
    const struct repository *repository = call->repository;
    AUTO_BUF struct buf unwanted = {0};
    AUTO_STRLIST struct strlist arguments = {0};
    AUTO_STRLIST struct strlist environment = {0};
    struct sock_fprog filter;

    if (!find_git())
        return FAIL(err, "there is no git on PATH that only root can change; install git in a "
                         "system directory");
    STRLIST_ADD(&arguments, find_git(), "--no-pager");
    for (size_t i = 0; !call->reads_user_config && i < COUNT_OF(overrides); i++)
        STRLIST_ADD(&arguments, "-c", overrides[i]);
    strlist_add_all(&arguments, call->arguments);
    fill_environment(&environment, call);

    /* The death signal is SIGTERM, so that git removes its lock files if we are killed. */
    struct spawn_options options = {find_git(),
                                    arguments.items,
                                    environment.items,
                                    repository ? repository->top ?: repository->git_dir : "/",
                                    .death_signal = SIGTERM,
                                    .seccomp = &filter};
    return compile_filter(&filter, err) && run(call, &options, out ?: &unwanted, err);
}

bool git_query(const struct git_call *call, struct buf *out)
{
    struct error ignored;
    return git_run(call, out, &ignored);
}

bool git_query_paths(const struct git_call *call, const char *top, struct strlist *paths)
{
    AUTO_BUF struct buf names = {0};
    REQUIRE(git_query(call, &names));
    for (struct span rest = buf_span(&names); rest.len;) {
        struct span name = span_take_until(&rest, 0);
        span_drop_suffix(&name, SPAN("/"));
        strlist_take(paths, mem_format("%s/%.*s", top, SPAN_ARGS(name)));
    }
    return true;
}
