/*
 * Filters for bodies that are a series of messages. The scrubber holds back the end of a text, in
 * case a secret goes on there, and that would stall such a stream. These find where messages end.
 */
#pragma once

#include "proxy/scrub/scrubber.h"

/* Each of these goes below filter_scrub, and sets `ends_message` for it. */

/* For gRPC, gRPC-Web and Connect. It also inflates the messages that are compressed. */
struct filter *filter_grpc(struct filter *below);
/* For AWS event streams, such as Bedrock's. */
struct filter *filter_aws_events(struct filter *below);

/*
 * Checks a 101 response against `request`, and scrubs the WebSocket messages that follow, unless
 * `scrubbing` is NULL.
 */
struct filter *filter_websocket(struct filter *below, const struct head *request,
                                struct scrubbing *scrubbing);
