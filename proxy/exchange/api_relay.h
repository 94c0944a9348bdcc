/* A call to the agent's API. The proxy reads the HTTP, so that the broker never has to. */
#pragma once

#include "proxy/exchange/validate.h"

/* Takes the stream and the request's head, and frees itself when it is done. */
void call_start(struct stream *client, const struct request *request);
