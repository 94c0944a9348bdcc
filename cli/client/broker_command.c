#include "cli/client/broker_command.h"

#include <errno.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/cmdline/document.h"
#include "common/file.h"
#include "common/json.h"
#include "common/spawn.h"
#include "common/state.h"
#include "ipc/message.h"
#include "policy/file/locate.h"

#define PROGRAM "postern-broker"
#define OUTPUT_FD (CHANNEL_FD + 1)
#define SNAPSHOT_FD (CHANNEL_FD + 2)
#define OUTPUT_MAX (256 * MIB)

static char *format_request(const struct broker_request *request, struct error *err)
{
    json_auto_t *document = mem_check(json_pack("{ss sO* sO*}", "command", request->command, "run",
                                                request->run, "arguments", request->options));
    if (request->snapshot)
        json_object_set_new(document, "snapshot_fd", json_integer(SNAPSHOT_FD));
    if (!document_set(document, "state", request->state, err) ||
        !document_set(document, "config", request->config, err))
        return NULL;
    return mem_check(json_dumps(document, JSON_COMPACT));
}

enum status broker_command_exec(const struct arguments *arguments, json_t *options,
                                struct error *err)
{
    json_auto_t *owned = options;
    AUTO_FREE char *state = state_find(arguments_value(arguments, "state"), err);
    AUTO_FREE char *config = NULL;
    if (!state || !policy_locate_optional(arguments_value(arguments, "config"), &config, err))
        return STATUS_USAGE;
    AUTO_FREE char *text = format_request(
        &(struct broker_request){arguments->command->name, state, config, .options = owned}, err);
    if (!text)
        return STATUS_USAGE;

    AUTO_FREE char *program = spawn_locate(PROGRAM, err);
    if (program && execv(program, (char *[]){program, text, NULL}) < 0)
        error_format_errno(err, "cannot start %s", program);
    return STATUS_FAILED;
}

bool broker_command_start(struct broker_command *child, const struct broker_request *request,
                          struct error *err)
{
    AUTO_FREE char *program = spawn_locate(PROGRAM, err);
    AUTO_FREE char *text = program ? format_request(request, err) : NULL;
    TRY(text && (child->output = file_in_memory(SPAN(""), err)) >= 0);

    const struct spawn_options options = {
        .path = program,
        .argv = (char *[]){program, text, NULL},
        .environment = environ,
        .fds = {[STDERR_FILENO] = STDERR_FILENO,
                [CHANNEL_FD] = request->input,
                [OUTPUT_FD] = child->output,
                [SNAPSHOT_FD] = request->snapshot},
        .death_signal = SIGKILL,
    };
    child->pid = spawn_process(&options, err);
    return child->pid > 0;
}

bool broker_command_wait(struct broker_command *child, struct buf *out, struct error *err)
{
    int status = -1;
    TEMP_FAILURE_RETRY(waitpid(child->pid, &status, 0));
    child->pid = 0;
    if (status != 0 || lseek(child->output, 0, SEEK_SET) < 0)
        return FAIL(err, PROGRAM " has failed");
    return file_read_fd(child->output, OUTPUT_MAX, out, err);
}

json_t *broker_command_wait_json(struct broker_command *child, struct error *err)
{
    AUTO_BUF struct buf output = {0};
    return broker_command_wait(child, &output, err) ? json_read(buf_span(&output), err) : NULL;
}

void broker_command_free(struct broker_command *child)
{
    child_kill(child->pid);
    if (child->output > 0)
        file_close(&child->output);
}
