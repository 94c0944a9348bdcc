/* Relays a call to the agent's API. P5: the proxy parses the HTTP, so the broker never does. */
#pragma once

#include "proxy/codec/request.h"

/* Takes the stream and the request's head, and frees itself when it is done. */
void api_relay_start(struct stream *client, const struct request *request);
