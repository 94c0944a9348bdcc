/*
 * In a run, the host may create a credential file that the agent can read until the launcher has
 * covered it (sandbox/workspace/watch/watcher.h). So the proxy uses no byte from the agent until
 * the launcher has dealt with all that happened to the files before that byte arrived (P1).
 */
#pragma once

#include "common/base.h"

/* Takes the socket to the launcher. Without one, everything passes. */
void barrier_set(int fd);
/*
 * Call it after a read from the agent, and drop what was read if it is false. It blocks: a run's
 * proxy serves nobody else.
 */
bool barrier_pass(void);
