/*
 * The open event streams of MCP's HTTP+SSE transport (2024-11-05). Each starts by announcing the
 * URL that takes its messages, and carries all the answers, so a refusal must go down it too. No
 * check depends on this list: a call to a URL that is not in it meets every entry for its host.
 */
#pragma once

#include "proxy/exchange/validate.h"
#include "proxy/io/memory_quota.h"

/* A zeroed struct has announced nothing. Set the first three fields before it does. */
struct mcp_stream {
    uint64_t session;
    const struct request *request; /* that opened it */
    struct task *task;
    struct buf events; /* Postern's own, for the owner to send between the server's */
    struct buf key;
    struct charge charge;
};

/* Takes the data of an `endpoint` event. False if that URL has another scheme, host or port. */
MUST_USE bool mcp_stream_announce(struct mcp_stream *stream, struct span url);
/* The stream of this session that announced the request's very URL, or NULL. Do not keep it. */
struct mcp_stream *mcp_stream_find(uint64_t session, const struct request *request);
/* Queues whole events and wakes the owner. False if too many wait already. */
MUST_USE bool mcp_stream_send(struct mcp_stream *stream, struct span events);
/* Moves the events that wait to the end of `out`. */
void mcp_stream_take(struct mcp_stream *stream, struct buf *out);
void mcp_stream_close(struct mcp_stream *stream);
