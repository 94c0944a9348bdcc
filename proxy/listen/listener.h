/* The listening sockets that the broker hands over. A connection belongs to its door's session. */
#pragma once

#include "ipc/message.h"

/* Takes `fd`. */
MUST_USE bool door_open(int fd, const struct message_listen *listen, struct error *err);
void door_close_session(uint64_t session);
/* Closes all but that of the probes. */
void door_close_agents(void);

/* No session may hold more connections than it leaves, so there is always room for another. */
bool door_has_room(uint64_t session);
