#include "sandbox/stage_main.h"

#include <sys/stat.h>
#include <unistd.h>

#include "common/log.h"
#include "sandbox/backends/bwrap/enter_stage.h"
#include "sandbox/backends/users/proxy_spawner.h"
#include "sandbox/backends/users/setup_stage.h"
#include "sandbox/cleanup.h"
#include "sandbox/control/sandbox_msg.h"
#include "sandbox/control/stage.h"
#include "sandbox/init/init.h"
#include "sandbox/probe.h"
#include "sandbox/verify/probes.h"

/* A stage returns only on failure. */
static const struct {
    const char *name;
    bool (*run)(struct error *err);
} stages[] = {
    {STAGE_ENTER, enter_main},
    {STAGE_INIT, init_main},
    {STAGE_SETUP, setup_main},
    {STAGE_SPAWNER, proxy_spawner_main},
};

void stage_dispatch(char *const *words)
{
    const char *word = words[0];
    if (word && words[1] && strcmp(word, STAGE_PROBE) == 0)
        _exit(!probe_run(words[1]));
    if (word && words[1] && strcmp(word, STAGE_VERIFY) == 0)
        _exit(probes_main(words[1]));
    if (word && words[1] && strcmp(word, STAGE_REVIEW) == 0)
        _exit(!cleanup_review(words[1]));

    for (size_t i = 0; word && i < COUNT_OF(stages); i++) {
        struct error err = {"the launcher has gone"};
        struct stat channel;
        if (strcmp(word, stages[i].name) != 0)
            continue;
        if (fstat(CHANNEL_FD, &channel) < 0 || !S_ISSOCK(channel.st_mode))
            log_fatal("%s is started by `postern run`, not by hand", word);
        stages[i].run(&err);
        sandbox_msg_fail(&err);
    }
}
