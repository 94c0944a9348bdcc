/*
 * The keeper has become the proxy's user while that was possible, and starts each proxy from then
 * on. A proxy is the launcher's child all the same, so the launcher waits for it as for any other.
 */
#pragma once

#include <sys/types.h>

#include "sandbox/backends/users/identity.h"

/* Starts one, and returns once it is that user. It leaves when `*keeper` is closed. */
MUST_USE bool proxy_spawner_open(struct identity who, int *keeper, struct error *err);
/* `keeper` is the channel to it. Gives the id of a process that has `channel`, or -1. */
MUST_USE pid_t proxy_spawner_start(int keeper, const char *path, int channel, struct error *err);
/* Signals the latest. */
void proxy_spawner_signal(int keeper, int number);

/* The stage itself. It returns once the launcher has gone, or on failure. */
bool proxy_spawner_main(struct error *err);
