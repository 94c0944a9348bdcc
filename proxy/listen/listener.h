/* Listening sockets from the broker. A connection belongs to the session of its listener. */
#pragma once

#include "proxy/exchange/exchange.h"

/* Takes `fd`. */
MUST_USE bool listener_open(const struct exchange_context *context, int fd,
                            const struct message_listen *listen, struct error *err);
void listener_close_session(uint64_t session);
/* Closes every listener but the one for probes. */
void listener_close_agents(void);
