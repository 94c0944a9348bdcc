/*
 * The port of `serve --probes`. An agent may reach it, so it is served here, from the broker's
 * latest heartbeat: no probe causes work in the broker, and none counts against a session.
 */
#pragma once

#include "ipc/message.h"

void probes_set_status(const struct message_heartbeat *heartbeat);
/* Takes `fd`, and answers one request on it. */
void probes_serve(int fd);
