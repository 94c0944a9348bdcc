/*
 * A wire protocol on one transport, which it borrows. Only codecs know wire syntax. The connection
 * that owns one pumps it whenever its task runs, and may free it only when it has no streams.
 */
#pragma once

#include "proxy/codec/stream.h"
#include "proxy/io/transport.h"

enum protocol {
    PROTOCOL_ANY, /* not settled yet */
    PROTOCOL_HTTP1,
    PROTOCOL_HTTP2,
    PROTOCOL_RAW,
};

enum codec_side {
    CODEC_SERVES, /* towards an agent */
    CODEC_ASKS,   /* towards an upstream */
};

enum codec_state {
    CODEC_OPEN,
    CODEC_DONE, /* no new stream will come; close cleanly when the last one is gone */
    CODEC_CUT,  /* likewise, but the close must not look clean */
};

struct codec {
    const struct codec_ops *ops;
    enum codec_side side;
    enum codec_state state;
    uint64_t session; /* whose share of memory bounds its windows; the owner sets it */
    size_t stream_count;
    size_t held;         /* the memory in its streams, as of its last pump */
    bool can_open;       /* CODEC_ASKS: it has room for another stream */
    bool requires_http1; /* CODEC_ASKS: the server has said HTTP_1_1_REQUIRED */
};

struct codec_ops {
    /* Moves bytes both ways, and wakes the users of streams. */
    void (*pump)(struct codec *);
    /* CODEC_SERVES: the next request, or NULL. `first` is its head, or why it has none. */
    struct stream *(*accept)(struct codec *, struct part *first);
    /* CODEC_ASKS: a stream for a request, or NULL. `must_be_sure` if it could not be sent twice. */
    struct stream *(*open)(struct codec *, bool must_be_sure);
    /* CODEC_SERVES, once: takes no more requests. The state changes when those it has are done. */
    void (*wind_down)(struct codec *);
    /* With no streams left: says goodbye, if the protocol has a way. The state is then not open. */
    void (*stop)(struct codec *);
    void (*free)(struct codec *);
};

struct codec *codec_new(enum protocol protocol, struct transport *transport, enum codec_side side);

/* The ALPN list to offer for a protocol, and the protocol that a handshake agreed. */
struct span codec_offer(enum protocol protocol);
enum protocol codec_agreed(const SSL *tls);
/* The protocol of a client without TLS; PROTOCOL_ANY while too few bytes have come. */
enum protocol codec_sniff(struct span first_bytes);

/* Why the input of a transport broke, as a literal. */
const char *codec_why_broken(const struct transport *transport);

/* The refusal that says that the peer went away. */
static inline enum refusal codec_blame(const struct codec *codec)
{
    return codec->side == CODEC_ASKS ? REFUSAL_UPSTREAM_FAILED : REFUSAL_CLIENT_CLOSED;
}
