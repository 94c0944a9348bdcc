#include "cli/client/broker_command.h"

#include <unistd.h>

#include "cli/cmdline/document.h"
#include "common/log.h"
#include "common/spawn.h"
#include "common/state.h"
#include "policy/file/run_policy.h"

static bool describe(json_t *request, const char *config, const char *state, struct error *err)
{
    AUTO_FREE char *file = NULL;
    AUTO_FREE char *directory = state_find(state, err);
    return directory && policy_locate_optional(config, &file, err) &&
           document_set(request, "state", directory, err) &&
           document_set(request, "config", file, err);
}

static bool become_broker(const json_t *request, struct error *err)
{
    AUTO_FREE char *program = spawn_locate("postern-broker", err);
    AUTO_FREE char *text = mem_check(json_dumps(request, JSON_COMPACT));
    TRY(program);
    execv(program, (char *[]){program, text, NULL});
    return FAIL_ERRNO(err, "cannot start %s", program);
}

int once_exec(const char *command, const char *config, const char *state, json_t *arguments)
{
    AUTO_JSON json_t *request =
        mem_check(json_pack("{ss,so}", "command", command, "arguments", arguments));
    struct error err;

    bool is_described = describe(request, config, state, &err);
    if (is_described)
        become_broker(request, &err);
    log_line("%s", err.text);
    return is_described ? STATUS_FAILED : STATUS_USAGE;
}
