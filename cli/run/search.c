#include "cli/run/search.h"

#include <errno.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/cmdline/document.h"
#include "common/spawn.h"

bool search_start(struct search *search, const char *command, const struct settings *settings,
                  json_t *arguments, int input, struct error *err)
{
    AUTO_JSON json_t *request = mem_check(json_pack("{sssOso*}", "command", command, "run",
                                                    settings->document, "arguments", arguments));
    AUTO_FREE char *program = spawn_locate("postern-broker", err);
    TRY(program && document_set(request, "state", settings->state, err) &&
        document_set(request, "config", settings->config, err));
    AUTO_FREE char *text = mem_check(json_dumps(request, JSON_COMPACT));

    search->outcome = file_in_memory(SPAN(""), err);
    TRY(search->outcome >= 0);
    search->pid = spawn_process(&(struct spawn_options){.path = program,
                                                        .argv = (char *[]){program, text, NULL},
                                                        .environment = environ,
                                                        .fds = {[STDERR_FILENO] = STDERR_FILENO,
                                                                [CHANNEL_FD] = input,
                                                                [CHANNEL_FD + 1] = search->outcome},
                                                        .death_signal = SIGKILL},
                                err);
    return search->pid > 0;
}

json_t *search_wait(struct search *search)
{
    int ending = -1;
    TEMP_FAILURE_RETRY(waitpid(search->pid, &ending, 0));
    search->pid = 0;
    bool has_ended_well = ending == 0 && lseek(search->outcome, 0, SEEK_SET) == 0;
    return has_ended_well ? json_loadfd(search->outcome, 0, NULL) : NULL;
}

void search_stop(struct search *search)
{
    if (search->pid > 0 && kill(search->pid, SIGKILL) == 0)
        TEMP_FAILURE_RETRY(waitpid(search->pid, NULL, 0));
    file_close(&search->outcome);
}
