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
#include "common/state.h"
#include "common/writable.h"
#include "policy/host/named_paths.h"

#define DEFAULT_PATH "/usr/local/bin:/usr/bin:/bin"
/* Not even root can make it. */
#define NOWHERE "/dev/null/withheld"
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
void program_list_unsafe(struct strlist *unsafe, const struct strlist *writable)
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

/* These say where the caller is, or get a value of Postern's choice. */
static bool is_never_passed(struct span name)
{
    static const struct span names[] = {SPAN_INIT("PATH"), SPAN_INIT("TMPDIR"), SPAN_INIT("PWD"),
                                        SPAN_INIT("OLDPWD"), SPAN_INIT("_")};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (span_equal(name, names[i]))
            return true;
    }
    return false;
}

/* P1: any variable may name code or settings. No agent sees the state directory, wherever it is. */
static bool is_withheld(const struct strlist *roots, struct span name, const char *value)
{
    return !(span_equal(name, SPAN("POSTERN_STATE")) && string_equal(value, writable_state())) &&
           named_paths_lead_into(roots, value);
}

char *program_describe_withheld(const struct strlist *writable)
{
    AUTO_STRLIST struct strlist roots = {0};
    AUTO_BUF struct buf names = {0};
    program_list_writable(&roots, writable);
    for (char **entry = environ; *entry; entry++) {
        struct span value = span_of(*entry), name = span_take_until(&value, '=');
        if (!is_never_passed(name) && is_withheld(&roots, name, value.ptr))
            buf_printf(&names, " %.*s", SPAN_ARGS(name));
    }
    return buf_len(&names) ? mem_format(" (it got no variable that leads where an agent can or "
                                        "could write:%.200s)",
                                        buf_text(&names))
                           : mem_strdup("");
}

static const char *find_temporary_directory(const struct strlist *roots)
{
    const char *const choices[] = {getenv("TMPDIR") ?: "", "/tmp", "/var/tmp", "/dev/shm"};
    for (size_t i = 0; i < COUNT_OF(choices); i++) {
        if (choices[i][0] == '/' && !path_find_root(roots, choices[i]))
            return choices[i];
    }
    return NOWHERE;
}

/*
 * A client is often a script, whose interpreter is looked up in PATH too. A withheld path is not
 * just unset, or a password manager would fall back to its default account and give that secret.
 */
static void list_environment(struct strlist *variables, const struct strlist *directories,
                             const struct strlist *writable, char *const *given)
{
    AUTO_STRLIST struct strlist roots = {0};
    AUTO_BUF struct buf path = {0};
    program_list_writable(&roots, writable);
    for (size_t i = 0; i < directories->count; i++)
        buf_printf(&path, "%s%s", i ? ":" : "", directories->items[i]);
    strlist_take(variables, mem_format("PATH=%s", buf_text(&path)));
    const char *temporary = find_temporary_directory(&roots);
    if (strcmp(temporary, "/tmp") != 0)
        strlist_take(variables, mem_format("TMPDIR=%s", temporary));

    for (char *const *entry = given; entry && *entry; entry++) {
        struct span value = span_of(*entry), name = span_take_until(&value, '=');
        if (is_never_passed(name))
            continue;
        if (!is_withheld(&roots, name, value.ptr))
            strlist_take(variables, mem_strdup(*entry));
        else if (value.ptr[0] == '/' || value.ptr[0] == '~')
            strlist_take(variables, mem_format("%.*s=" NOWHERE, SPAN_ARGS(name)));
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
    program_list_unsafe(&unsafe, writable);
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
    program_list_unsafe(&unsafe, writable);
    list_search_path(&directories, &unsafe);
    list_environment(&environment, &directories, writable, variables);

    const struct spawn_options options = {command->items[0], command->items, environment.items,
                                          .directory = "/", .fds = {input, output}};
    pid_t pid = spawn_process(&options, err);
    if (pid < 0)
        error_format_errno(err, "%s does not start", options.path);
    return pid;
}

bool program_ask(const struct strlist *command, const struct strlist *writable,
                 char *const *variables, int64_t limit, struct buf *answer, struct error *err)
{
    AUTO_STRLIST struct strlist found = {0};
    char *program = search(command->items[0], writable);
    if (!program)
        return FAIL(err, "it is not on PATH outside the workspace; install it there");
    strlist_take(&found, program);
    for (size_t i = 1; i < command->count; i++)
        STRLIST_ADD(&found, command->items[i]);

    AUTO_STRLIST struct strlist roots = {0};
    program_list_writable(&roots, writable);
    AUTO_FD int input = strlist_pack(&roots, err);
    TRY(input >= 0);

    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return FAIL_ERRNO(err, "no pipe can be made");
    AUTO_FD int output = ends[0];
    pid_t pid = program_start_with(&found, writable, variables, input, ends[1], err);
    file_close(&ends[1]);
    TRY(pid > 0);

    int64_t deadline = clock_steady() + limit;
    bool has_answered = read_answer(output, deadline, answer, err);
    bool has_succeeded = program_wait(pid, has_answered ? deadline : 0);
    TRY(has_answered);
    return has_succeeded || FAIL(err, "it failed; run it yourself to see why");
}

/* P1, P2: settings choose an account or a host that is then allowed, and many can name a program.
 */
bool program_check_setting(const struct strlist *roots, const char *path, struct error *err)
{
    const char *root = path_find_writable_part(roots, path);
    if (!root)
        return true;
    struct error ignored;
    AUTO_FREE char *state = state_find(writable_state(), &ignored);
    AUTO_FREE char *working = getcwd(NULL, 0);
    if (!strlist_has(writable_past(), root) || string_equal(working, root))
        return FAIL(err,
                    "it reads %s, which the agent could change; let the agent write less than %s, "
                    "such as only a cache",
                    path, root);
    return FAIL(err,
                "it reads %s, which an agent could change in an earlier run; check that, and then "
                "remove the line %s from %s/writable",
                path, root, state ?: "STATE");
}
