/*
 * A run's socket for `postern shell`, beside its admin socket. A client gets one sandbox message:
 * SHELL with a channel to init (sandbox/init/shell.h), or FAILED. P1: it then sends a byte before
 * it shows any output, and gets one back that says whether it may.
 */
#pragma once

#include "cli/run/pause.h"
#include "cli/supervisor/instance.h"

#define SHELL_SOCKET "shell.sock"

struct shell_socket;

/* NULL on failure. */
MUST_USE struct shell_socket *shell_socket_open(struct event_base *loop,
                                                const struct instance *instance,
                                                struct sandbox *sandbox, struct pause *pause,
                                                struct error *err);
/* Takes NULL. */
void shell_socket_close(struct shell_socket *server);
