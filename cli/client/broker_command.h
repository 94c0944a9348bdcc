/*
 * `postern` holds no secret, so it hands each command that needs one to a new postern-broker
 * process: see broker/secrets/commands/oneshot.h. The request goes into that program's argv, where
 * other users can read it, and so holds no secret either.
 */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "cli/cmdline/command.h"
#include "common/buf.h"

/*
 * Becomes postern-broker, to run the command of `arguments` on the user's terminal. It returns only
 * on failure. It takes `options`, an object with the command's own flags.
 */
enum status broker_command_exec(const struct arguments *arguments, json_t *options,
                                struct error *err);

struct broker_request {
    const char *command, *state;
    const char *config;    /* or NULL */
    json_t *run, *options; /* a run's flags and the command's own; each may be NULL */
    int snapshot;          /* the policy, from snapshot_create; 0 to read the file */
    int input;             /* becomes CHANNEL_FD; 0 for none */
};

/* A command that runs as a child process. A zeroed struct is none. */
struct broker_command {
    pid_t pid;
    int output; /* a file in memory */
};

MUST_USE bool broker_command_start(struct broker_command *child,
                                   const struct broker_request *request, struct error *err);
/* Waits for the child, which first reads its input to the end, and adds its output to `out`. */
MUST_USE bool broker_command_wait(struct broker_command *child, struct buf *out, struct error *err);
/* The same for an output in JSON. NULL on failure. */
MUST_USE json_t *broker_command_wait_json(struct broker_command *child, struct error *err);
/* Kills the child if it still runs. */
void broker_command_free(struct broker_command *child);
