/* The source command:PROGRAM ARGUMENT..., which gives the program's standard output. */
#pragma once

#include "broker/secrets/async_op.h"
#include "policy/policy.h"

/* The commands that have been started and not yet reaped. */
struct commands;

ALLOCATES struct commands *commands_new(struct event_base *loop);
/* Every operation must have been cleared. Takes NULL. */
void commands_free(struct commands *commands);

/* Gives `op` at most `limit` bytes. To clear `op` kills the command's process group. */
void commands_run(struct commands *commands, const struct policy *policy,
                  const struct source *source, size_t limit, struct async_op *op);
