/*
 * The open event streams of MCP's HTTP+SSE transport (2024-11-05). Such a stream starts by
 * announcing the URL that takes the client's messages, and carries all the responses, so a refusal
 * must go down it too. No check depends on this registry: a call to a URL that no stream has
 * announced is judged by every policy entry for its host.
 */
#pragma once

#include "common/buf.h"
#include "proxy/inspect/inspector.h"

/* Set `owner`, and zero the rest. */
struct mcp_stream {
    const struct inspection *owner; /* of the exchange whose response is the stream */
    struct buf events;              /* Postern's own, for the owner to send between the server's */
    struct buf key;                 /* in the registry: the session and the announced URL */
    struct charge charge;
};

/* Takes the data of an `endpoint` event. False if that URL has another scheme, host or port. */
MUST_USE bool mcp_stream_announce(struct mcp_stream *stream, struct span url);
/* The session's stream that announced the request's exact URL, or NULL. Do not keep it. */
struct mcp_stream *mcp_stream_find(const struct inspection *inspection);
/* Queues whole events and wakes the owner. False if too many wait already. */
MUST_USE bool mcp_stream_send(struct mcp_stream *stream, struct span events);
/* Moves the events that wait to the end of `out`. */
void mcp_stream_take(struct mcp_stream *stream, struct buf *out);
void mcp_stream_close(struct mcp_stream *stream);
