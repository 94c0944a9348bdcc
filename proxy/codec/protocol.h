/* Chooses the wire protocol of a connection, and makes its codec. */
#pragma once

#include "policy/rules/target.h"
#include "proxy/codec/codec.h"

enum protocol {
    PROTOCOL_ANY, /* not decided yet */
    PROTOCOL_HTTP1,
    PROTOCOL_HTTP2,
    PROTOCOL_RAW,
};

struct codec *codec_new(enum protocol protocol, struct transport *transport, enum codec_side side);

/* The protocol in which to send a request upstream. PROTOCOL_ANY leaves the choice to ALPN. */
enum protocol protocol_for_request(enum scheme scheme, const struct head *request);
/* Whether the request cannot work over HTTP/1.1. */
bool protocol_needs_http2(const struct head *request);

/* The ALPN list to offer for a protocol, and the protocol that a handshake selected. */
struct span protocol_alpn_list(enum protocol protocol);
enum protocol protocol_from_alpn(const SSL *tls);
/* The protocol of a client without TLS; PROTOCOL_ANY while too few bytes have come. */
enum protocol protocol_sniff(struct span first_bytes);
