/* Answers that come from Postern itself. Each writes a whole response; the caller closes. */
#pragma once

#include "proxy/codec/failure.h"
#include "proxy/codec/stream.h"

/* `json` may be empty, and so may `allow`, which is the Allow header of a 405. */
void reply_json(struct stream *client, unsigned status, struct span json, struct span allow);

/* In the form that `request`, which may be NULL, expects. Returns the refusal's status. */
unsigned reply_refusal(struct stream *client, const struct head *request,
                       const struct failure *failure);

/* Only a head: 100 to a client that waits to send its body, or 200 to a CONNECT. */
void reply_bare(struct stream *client, unsigned status);
