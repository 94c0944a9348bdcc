/* Responses that Postern makes itself. Each function writes a whole one; the caller closes. */
#pragma once

#include "proxy/codec/failure.h"
#include "proxy/codec/stream.h"

/* `json` may be empty, and so may `allow`, which is the Allow header of a 405. */
void reply_json(struct stream *client, unsigned status, struct span json, struct span allow);

/* In the format that the client of `request`, which may be NULL, can read. Returns the status. */
unsigned reply_refusal(struct stream *client, const struct head *request,
                       const struct failure *failure);

/* Adds the bytes of a 429, for a connection that is closed before its request is parsed. */
void reply_add_connection_limit(struct buf *out);
