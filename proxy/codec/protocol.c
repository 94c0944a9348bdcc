#include "proxy/codec/protocol.h"

#define ALPN_HTTP1 "\x08http/1.1"
#define ALPN_HTTP2 "\x02h2"
/* RFC 9113 3.4. */
#define HTTP2_PREFACE_START "PRI * HTTP/2.0\r\n"

struct codec *codec_new(enum protocol protocol, struct transport *transport, enum codec_side side)
{
    static struct codec *(*const constructors[])(struct transport *, enum codec_side) = {
        [PROTOCOL_ANY] = http1_new,
        [PROTOCOL_HTTP1] = http1_new,
        [PROTOCOL_HTTP2] = http2_new,
        [PROTOCOL_RAW] = raw_new,
    };
    return constructors[protocol](transport, side);
}

bool protocol_needs_http2(const struct head *request)
{
    return head_is_grpc(request);
}

enum protocol protocol_for_request(enum scheme scheme, const struct head *request)
{
    if (scheme == SCHEME_TCP)
        return PROTOCOL_RAW;
    if (request->upgrade.len)
        return PROTOCOL_HTTP1;
    if (scheme == SCHEME_HTTPS)
        return PROTOCOL_ANY;
    /* Without TLS there is no ALPN. */
    return protocol_needs_http2(request) ? PROTOCOL_HTTP2 : PROTOCOL_HTTP1;
}

struct span protocol_alpn_list(enum protocol protocol)
{
    return protocol == PROTOCOL_HTTP1 ? SPAN(ALPN_HTTP1) : SPAN(ALPN_HTTP2 ALPN_HTTP1);
}

enum protocol protocol_from_alpn(const SSL *tls)
{
    const unsigned char *name;
    unsigned len;
    SSL_get0_alpn_selected(tls, &name, &len);
    return span_equal(span_make(name, len), SPAN("h2")) ? PROTOCOL_HTTP2 : PROTOCOL_HTTP1;
}

enum protocol protocol_sniff(struct span first_bytes)
{
    if (span_starts_with(first_bytes, SPAN(HTTP2_PREFACE_START)))
        return PROTOCOL_HTTP2;
    return span_starts_with(SPAN(HTTP2_PREFACE_START), first_bytes) ? PROTOCOL_ANY : PROTOCOL_HTTP1;
}
