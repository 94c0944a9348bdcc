/*
 * In a run, the host may create a credential file that the agent can read until the launcher has
 * covered it (sandbox/workspace/watch/watcher.h). So the proxy uses no byte from the agent until
 * the launcher has handled every file event from before that byte arrived (P1).
 */
#pragma once

#include "common/base.h"

/* Takes the socket to the launcher. Without a socket, barrier_pass is always true. */
void barrier_set_socket(int fd);
/*
 * Call it after each read from the agent, and drop the bytes if it returns false. It may block,
 * because a run's proxy serves only that agent.
 */
bool barrier_pass(void);
