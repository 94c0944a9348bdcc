/*
 * The spawner has become the proxy's user while that was possible, and starts each proxy from then
 * on. A proxy is the launcher's child all the same, so the launcher waits for it as for any other.
 */
#pragma once

#include <sys/types.h>

#include "sandbox/backends/users/identity.h"

/* Starts the spawner, and returns once it is that user. It exits when `*spawner` is closed. */
MUST_USE bool proxy_spawner_open(struct identity who, int *spawner, struct error *err);
/* `spawner` is the channel to it. Gives the id of a process that has `channel`, or -1. */
MUST_USE pid_t proxy_spawner_start(int spawner, const char *path, int channel, struct error *err);
/* Signals the latest proxy. */
void proxy_spawner_signal(int spawner, int number);

/* The stage itself. It returns once the launcher has gone, or on failure. */
bool proxy_spawner_main(struct error *err);
