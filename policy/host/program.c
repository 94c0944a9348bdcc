#include "policy/host/program.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/file.h"
#include "common/log.h"
#include "common/spawn.h"
#include "common/writable.h"

#define DEFAULT_PATH "/usr/local/bin:/usr/bin:/bin"
#define EXIT_CHECK_INTERVAL 2

void program_list_writable(struct strlist *unsafe, const struct strlist *writable)
{
    struct error why;
    if (!writable_list(unsafe, &why))
        log_line("%s", why.text);
    for (size_t i = 0; i < writable->count; i++) {
        AUTO_FREE char *real = realpath(writable->items[i], NULL);
        strlist_add_once(unsafe, span_of(writable->items[i]));
        if (real)
            strlist_add_once(unsafe, span_of(real));
    }
}

/* A daemon often starts in the root or the home directory, and neither is anybody's workspace. */
static void list_unsafe(struct strlist *unsafe, const struct strlist *writable)
{
    AUTO_FREE char *working = getcwd(NULL, 0);
    if (working && !writable_root_of(&(struct strlist){&working, 1}, getenv("HOME") ?: "/"))
        strlist_take(unsafe, TAKE(working));
    program_list_writable(unsafe, writable);
}

static bool is_safe(const char *path, const struct strlist *unsafe)
{
    AUTO_FREE char *real = path[0] == '/' ? writable_resolve(unsafe, path) : NULL;
    return real && !writable_root_of(unsafe, path) && !writable_root_of(unsafe, real);
}

static void list_search_path(struct strlist *directories, const struct strlist *unsafe)
{
    for (struct span rest = span_of(getenv("PATH") ?: DEFAULT_PATH); rest.len;) {
        AUTO_FREE char *directory = span_dup(span_take_until(&rest, ':'));
        if (is_safe(directory, unsafe))
            strlist_take(directories, TAKE(directory));
    }
}

static char *find_program(const char *name, const struct strlist *directories,
                          const struct strlist *unsafe)
{
    if (strchr(name, '/'))
        return is_safe(name, unsafe) ? mem_strdup(name) : NULL;
    for (size_t i = 0; i < directories->count; i++) {
        AUTO_FREE char *path = mem_format("%s/%s", directories->items[i], name);
        struct stat status;
        if (stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0 &&
            is_safe(path, unsafe))
            return TAKE(path);
    }
    return NULL;
}

/* A client is often a script, whose interpreter is looked up in PATH too. */
static void list_environment(struct strlist *variables, const struct strlist *directories,
                             char *const *given)
{
    AUTO_BUF struct buf path = {0};
    for (size_t i = 0; i < directories->count; i++)
        buf_printf(&path, "%s%s", i ? ":" : "", directories->items[i]);
    strlist_take(variables, mem_format("PATH=%s", buf_text(&path)));

    for (char *const *entry = given; *entry; entry++) {
        if (!span_starts_with(span_of(*entry), SPAN("PATH=")) &&
            !span_starts_with(span_of(*entry), SPAN("PWD=")))
            strlist_take(variables, mem_strdup(*entry));
    }
}

static bool read_answer(int fd, int64_t deadline, struct buf *answer, struct error *err)
{
    for (int64_t left; (left = deadline - clock_steady()) > 0;) {
        if (poll(&(struct pollfd){fd, POLLIN}, 1, (int)left) <= 0)
            continue;
        ssize_t got = read(fd, buf_reserve(answer, 4 * KIB), 4 * KIB);
        if (got <= 0)
            return got == 0 || FAIL_ERRNO(err, "its answer cannot be read");
        buf_commit(answer, (size_t)got);
        if (buf_len(answer) > PROGRAM_ANSWER_MAX)
            return FAIL(err, "its answer is over %zu KiB", PROGRAM_ANSWER_MAX / KIB);
    }
    return FAIL(err, "it did not answer in time");
}

bool program_wait(pid_t pid, int64_t deadline)
{
    int status = 0;
    while (waitpid(pid, &status, WNOHANG) == 0) {
        if (clock_steady() >= deadline)
            kill(-pid, SIGKILL);
        poll(NULL, 0, EXIT_CHECK_INTERVAL);
    }
    return WIFEXITED(status) && WEXITSTATUS(status) == 0;
}

static bool is_safe_by_path(const char *path, const struct strlist *writable)
{
    AUTO_STRLIST struct strlist unsafe = {0};
    program_list_writable(&unsafe, writable);
    return is_safe(path, &unsafe);
}

static char *search(const char *name, const struct strlist *writable)
{
    AUTO_STRLIST struct strlist unsafe = {0};
    AUTO_STRLIST struct strlist directories = {0};
    list_unsafe(&unsafe, writable);
    list_search_path(&directories, &unsafe);
    return find_program(name, &directories, &unsafe);
}

char *program_find(const char *name, const struct strlist *writable, struct error *err)
{
    char *program = NULL;
    if (name[0] != '/' && !(program = search(name, writable)))
        error_format(err,
                     "%.64s is not on PATH outside the workspace and those of earlier runs; "
                     "install it there",
                     name);
    else if (!program && access(name, X_OK) < 0)
        error_format_errno(err, "cannot run %s", name);
    else if (!program && !is_safe_by_path(name, writable))
        error_format(
            err, "an agent can write %s, or could in an earlier run; move it out of the workspace",
            name);
    else
        return program ?: mem_strdup(name);
    return NULL;
}

pid_t program_start(const struct strlist *command, const struct strlist *writable, int output,
                    struct error *err)
{
    return program_start_with(command, writable, environ, 0, output, err);
}

pid_t program_start_with(const struct strlist *command, const struct strlist *writable,
                         char *const *variables, int input, int output, struct error *err)
{
    AUTO_STRLIST struct strlist unsafe = {0};
    AUTO_STRLIST struct strlist directories = {0};
    AUTO_STRLIST struct strlist environment = {0};
    list_unsafe(&unsafe, writable);
    list_search_path(&directories, &unsafe);
    list_environment(&environment, &directories, variables);

    const struct spawn_options options = {command->items[0], command->items, environment.items,
                                          .directory = "/", .fds = {input, output}};
    pid_t pid = spawn_process(&options, err);
    if (pid < 0)
        error_format_errno(err, "%s does not start", options.path);
    return pid;
}

bool program_ask(const struct strlist *command, const struct strlist *writable, int64_t limit,
                 struct buf *answer, struct error *err)
{
    AUTO_STRLIST struct strlist found = {0};
    char *program = search(command->items[0], writable);
    if (!program)
        return FAIL(err, "it is not on PATH outside the workspace; install it there");
    strlist_take(&found, program);
    for (size_t i = 1; i < command->count; i++)
        STRLIST_ADD(&found, command->items[i]);

    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return FAIL_ERRNO(err, "no pipe can be made");
    AUTO_FD int output = ends[0];
    pid_t pid = program_start(&found, writable, ends[1], err);
    file_close(&ends[1]);
    TRY(pid > 0);

    int64_t deadline = clock_steady() + limit;
    bool has_answered = read_answer(output, deadline, answer, err);
    bool has_succeeded = program_wait(pid, has_answered ? deadline : 0);
    TRY(has_answered);
    return has_succeeded || FAIL(err, "%s failed; run it yourself to see why", program);
}
