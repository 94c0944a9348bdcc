/*
 * A wire protocol on one transport, which it borrows. Only codecs know wire syntax. The connection
 * that owns a codec pumps it whenever its task runs, and may free it only when it has no streams.
 */
#pragma once

#include "proxy/codec/stream.h"
#include "proxy/io/transport.h"

enum codec_side {
    CODEC_SERVER, /* towards an agent */
    CODEC_CLIENT, /* towards an upstream */
};

/* The state only ever moves down this list. */
enum codec_state {
    CODEC_OPEN,
    CODEC_CLOSING, /* no new stream will come; close cleanly after the last one */
    CODEC_ABORTED, /* likewise, but the peer must not take the close for the end of a message */
};

struct codec {
    const struct codec_ops *ops;
    enum codec_side side;
    enum codec_state state;
    uint64_t session; /* set by the owner: its memory quota bounds the HTTP/2 windows */
    size_t stream_count;
    size_t memory;       /* in its streams, as of the last pump */
    bool can_open;       /* CODEC_CLIENT: it has room for another stream */
    bool requires_http1; /* CODEC_CLIENT: the server has said HTTP_1_1_REQUIRED */
};

struct codec_ops {
    /* Moves bytes both ways, and wakes the users of streams. */
    void (*pump)(struct codec *);
    /* CODEC_SERVER: the next request, or NULL. `first` is its head, or an error. */
    struct stream *(*accept)(struct codec *, struct part *first);
    /*
     * CODEC_CLIENT: a stream for a request, or NULL. `checks_liveness` spends a system call to see
     * whether an idle connection has just closed, for a request that could not be retried.
     */
    struct stream *(*open)(struct codec *, bool checks_liveness);
    /* CODEC_SERVER, once: takes no more requests. The state changes when the open ones are done. */
    void (*drain)(struct codec *);
    /* With no streams left: ends the protocol, as by GOAWAY. The state is then not CODEC_OPEN. */
    void (*stop)(struct codec *);
    void (*free)(struct codec *);
};

/* One for each protocol. codec_new (protocol.h) chooses among them. */
struct codec *http1_new(struct transport *transport, enum codec_side side);
struct codec *http2_new(struct transport *transport, enum codec_side side);
struct codec *raw_new(struct transport *transport, enum codec_side side);

/* The refusal for a request whose peer on this connection has gone. */
static inline enum refusal codec_peer_error(const struct codec *codec)
{
    return codec->side == CODEC_CLIENT ? REFUSAL_UPSTREAM_FAILED : REFUSAL_CLIENT_CLOSED;
}
