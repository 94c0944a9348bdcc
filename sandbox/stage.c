#include "sandbox/stage.h"

#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/file.h"
#include "common/log.h"
#include "sandbox/bwrap/enter.h"
#include "sandbox/child.h"
#include "sandbox/init/init.h"
#include "sandbox/note.h"
#include "sandbox/probe.h"
#include "sandbox/sweep.h"
#include "sandbox/users/keeper.h"
#include "sandbox/users/settle.h"
#include "sandbox/verify/probes.h"

#define PATIENCE_SECONDS 60

/* A stage returns only on failure. */
static const struct {
    const char *name;
    bool (*run)(struct error *err);
} stages[] = {
    {STAGE_ENTER, enter_main},
    {STAGE_INIT, init_main},
    {STAGE_SETTLE, settle_main},
    {STAGE_KEEPER, keeper_main},
};

bool stage_start_within(const char *name, struct words *words, char *const *environment,
                        struct launch *launch, struct error *err)
{
    AUTO_FREE char *self = child_self(err);
    const struct timeval patience = {PATIENCE_SECONDS, 0};
    int pair[2];

    TRY(self);
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return FAIL_ERRNO(err, "cannot make a channel for %s", name);
    AUTO_FD int theirs = pair[1];
    launch->channel = pair[0];
    setsockopt(launch->channel, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    setsockopt(launch->channel, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);

    WORDS_ADD(words, self, name);
    launch->pid = child_start(&(struct child_plan){.path = words->of[0],
                                                   .words = words->of,
                                                   .environment = environment ?: (char *[]){NULL},
                                                   .errors = launch->errors,
                                                   .channel = theirs,
                                                   .held = -1,
                                                   .death_signal = SIGKILL},
                              err);
    return launch->pid > 0;
}

bool stage_start(const char *name, struct launch *launch, struct error *err)
{
    AUTO_WORDS struct words words = {0};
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
        note_fail(&err);
    }
}
