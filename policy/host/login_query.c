#include "policy/host/login_query.h"

#include <signal.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/file.h"
#include "common/json.h"
#include "common/spawn.h"
#include "common/state.h"
#include "policy/host/program.h"
#include "policy/host/source_paths.h"

/* Longer than the broker waits for a file that is being written. */
#define FILE_TIMEOUT (15 * CLOCK_SECOND)

/* Only its status counts, and its output goes to /dev/null. */
static json_t *try_command(const struct policy *policy, const json_t *question)
{
    const json_t *words = json_object_get(question, "login");
    AUTO(source_free) struct source source = {SOURCE_COMMAND};
    struct error err;

    source.where = mem_strdup(json_string_value(json_array_get(words, 0)));
    for (size_t i = 1; i < json_array_size(words); i++)
        STRLIST_ADD(&source.arguments, json_string_value(json_array_get(words, i)));
    int64_t deadline = clock_steady() + json_integer_value(json_object_get(question, "timeout"));
    pid_t pid = source_start_command(policy, &source, -1, &err);
    if (pid > 0 && program_wait(pid, deadline))
        return json_true();
    if (pid <= 0 || clock_steady() < deadline)
        return json_false();
    error_format(&err, "%s did not answer in time; run it yourself to see why", source.where);
    return json_any_text(err.text);
}

/* The broker reads the file. Its command needs no policy, and touches no state directory. */
static json_t *ask_broker(const json_t *question, struct error *err)
{
    json_auto_t *request = mem_check(json_pack("{ss ss sO}", "command", "describe login", "state",
                                               "/nonexistent", "arguments", question));
    AUTO_FREE char *text = mem_check(json_dumps(request, JSON_COMPACT));
    AUTO_FREE char *program = spawn_locate("postern-broker", err);
    AUTO_FD int output = program ? file_in_memory(SPAN(""), err) : -1;
    AUTO_BUF struct buf answer = {0};
    if (output < 0)
        return NULL;

    const struct spawn_options options = {program, (char *[]){program, text, NULL},
                                          .fds[STDOUT_FILENO] = output, .death_signal = SIGKILL};
    pid_t pid = spawn_process(&options, err);
    if (pid < 0)
        return NULL;
    error_format(err, "its file cannot be read in time");
    return program_wait(pid, clock_steady() + FILE_TIMEOUT) && lseek(output, 0, SEEK_SET) == 0 &&
                   file_read_fd(output, PROGRAM_ANSWER_MAX, &answer, err)
               ? json_loads(buf_text(&answer), JSON_DECODE_ANY, NULL)
               : NULL;
}

/* P2: with a login that an agent has planted, the user's work would go to someone else's account.
 */
static bool check_origin(const struct policy *policy, const json_t *question, struct error *err)
{
    const char *path = json_text(question, "file") ?: json_text(question, "directory");
    AUTO_STRLIST struct strlist writable = {0};
    AUTO_STRLIST struct strlist roots = {0};

    if (!path || access(path, F_OK) < 0)
        return true;
    sources_list_writable(policy, &writable);
    program_list_writable(&roots, &writable);
    TRY(program_check_setting(&roots, path, err));

    /* A dotfile manager links each file of a directory by itself. */
    AUTO_STRLIST struct strlist names = {0};
    TRY(json_object_get(question, "file") || state_file_list(path, &names, err));
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *entry = mem_format("%s/%s", path, names.items[i]);
        TRY(program_check_setting(&roots, entry, err));
    }
    return true;
}

json_t *login_query(const struct policy *policy, const json_t *question)
{
    struct error err;
    if (!check_origin(policy, question, &err))
        return json_any_text(err.text);
    if (json_object_get(question, "login"))
        return try_command(policy, question);
    return ask_broker(question, &err) ?: json_any_text(err.text);
}
