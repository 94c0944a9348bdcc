#include "sandbox/control/stage.h"

#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/file.h"
#include "common/spawn.h"
#include "sandbox/control/sandbox_msg.h"

#define TIMEOUT_SECONDS 60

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

static int ask_for_socket(int channel, struct sandbox_msg msg, struct error *err)
{
    return sandbox_msg_send(channel, &msg, err) &&
                   sandbox_msg_expect(channel, SANDBOX_MSG_BOUND, &msg, err)
               ? msg.fd
               : -1;
}

int stage_listen(int channel, const struct plan_listener *listener, struct error *err)
{
    return ask_for_socket(channel,
                          (struct sandbox_msg){SANDBOX_MSG_BIND, listener->kind == LISTENER_DNS,
                                               listener->port, listener->address},
                          err);
}

int stage_socket(int channel, sa_family_t family, int type, int protocol, struct error *err)
{
    return ask_for_socket(
        channel,
        (struct sandbox_msg){SANDBOX_MSG_SOCKET, (unsigned)type, (uint64_t)protocol, {family}},
        err);
}
