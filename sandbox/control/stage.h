/* The hidden subcommands of `postern` that a sandbox is built through. Each has no environment. */
#pragma once

#include <sys/types.h>

#include "sandbox/plan/plan.h"

#define STAGE_ENTER "sandbox-enter"
#define STAGE_INIT "sandbox-init"
#define STAGE_SETUP "sandbox-setup"
#define STAGE_SPAWNER "sandbox-spawner"
#define STAGE_VERIFY "sandbox-verify" /* and its parameters: see verify/probes.h */
#define STAGE_REVIEW "sandbox-review" /* and a state directory: see cleanup.h */
#define STAGE_PROBE "sandbox-probe"   /* and the name of one: see probe.h */

/* What a back end has made. Whoever asked for it clears it up, after a failure too. */
struct launch {
    pid_t pid;              /* a child whose death ends the sandbox, or 0 */
    int channel;            /* for messages, or -1; each stage answers there, and init last */
    int errors;             /* a file for what the stages print */
    int sockets;            /* a channel for BIND and SOCKET; -1 if the back end has none */
    struct strlist cgroups; /* to remove once they are empty */
    /* Called with each of the plan's listeners; the socket is the callee's. */
    void (*on_listener)(void *context, const struct plan_listener *listener, int fd);
    void *context;
};

/* Starts one, and fills `launch->pid` and `launch->channel`. */
MUST_USE bool stage_start(const char *name, struct launch *launch, struct error *err);
/* The same through another program, whose `words` it adds to. */
MUST_USE bool stage_start_within(const char *name, struct strlist *words, char *const *environment,
                                 struct launch *launch, struct error *err);

/* Each has the stage at `channel` make a socket in the sandbox's network. They give it, or -1. */
MUST_USE int stage_listen(int channel, const struct plan_listener *listener, struct error *err);
MUST_USE int stage_socket(int channel, sa_family_t family, int type, int protocol,
                          struct error *err);
