/*
 * One request, from its head to its audit record: authorize, inject, forward, scrub, report. It
 * works on two streams, and knows no socket and no wire syntax.
 */
#pragma once

#include "proxy/exchange/validate.h"

/*
 * Takes the stream, the request's head and the contents of `problem`, and frees itself when it is
 * done. A request with a problem is recorded and refused.
 */
void exchange_start(struct stream *client, const struct request *request, struct failure *problem);
