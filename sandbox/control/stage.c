#include "sandbox/control/stage.h"

#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/file.h"
#include "common/log.h"
#include "common/spawn.h"
#include "sandbox/backends/bwrap/enter_stage.h"
#include "sandbox/backends/users/proxy_spawner.h"
#include "sandbox/backends/users/setup_stage.h"
#include "sandbox/cleanup.h"
#include "sandbox/control/sandbox_msg.h"
#include "sandbox/init/init.h"
#include "sandbox/probe.h"
#include "sandbox/verify/probes.h"

#define TIMEOUT_SECONDS 60

/* A stage returns only on failure. */
static const struct {
    const char *name;
    bool (*run)(struct error *err);
} stages[] = {
    {STAGE_ENTER, enter_main},
    {STAGE_INIT, init_main},
    {STAGE_SETTLE, settle_main},
    {STAGE_KEEPER, proxy_spawner_main},
};

bool stage_start_within(const char *name, struct strlist *words, char *const *environment,
                        struct launch *launch, struct error *err)
{
    AUTO_FREE char *self = spawn_own_path(err);
    const struct timeval timeout = {TIMEOUT_SECONDS, 0};
    int pair[2];

    TRY(self);
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return FAIL_ERRNO(err, "cannot make a channel for %s", name);
    AUTO_FD int theirs = pair[1];
    launch->channel = pair[0];
    setsockopt(launch->channel, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    setsockopt(launch->channel, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);

    STRLIST_ADD(words, self, name);
    const struct spawn_options options = {
        words->items[0], words->items, environment,
        .fds = {[STDERR_FILENO] = launch->errors ?: STDERR_FILENO, [CHANNEL_FD] = theirs},
        .death_signal = SIGKILL};
    launch->pid = spawn_process(&options, err);
    return launch->pid > 0;
}

bool stage_start(const char *name, struct launch *launch, struct error *err)
{
    AUTO_STRLIST struct strlist words = {0};
    return stage_start_within(name, &words, NULL, launch, err);
}

void stage_dispatch(char *const *words)
{
    const char *word = words[0];
    if (word && words[1] && strcmp(word, STAGE_PROBE) == 0)
        _exit(!probe_run(words[1]));
    if (word && words[1] && strcmp(word, STAGE_VERIFY) == 0)
        _exit(probes_main(words[1]));
    if (word && words[1] && strcmp(word, STAGE_REVIEW) == 0)
        _exit(!sweep_review(words[1]));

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
