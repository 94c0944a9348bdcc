#include "proxy/codec/codec.h"

#include "proxy/codec/http1.h"
#include "proxy/codec/http2.h"
#include "proxy/codec/raw.h"

#define ALPN_HTTP1 "\x08http/1.1"
#define ALPN_HTTP2 "\x02h2"
/* RFC 9113 3.4. */
#define HTTP2_PREFACE_START "PRI * HTTP/2.0\r\n"

struct codec *codec_new(enum protocol protocol, struct transport *transport, enum codec_side side)
{
    static struct codec *(*const makers[])(struct transport *, enum codec_side) = {
        [PROTOCOL_ANY] = http1_new,
        [PROTOCOL_HTTP1] = http1_new,
        [PROTOCOL_HTTP2] = http2_new,
        [PROTOCOL_RAW] = raw_new,
    };
    return makers[protocol](transport, side);
}

struct span codec_offer(enum protocol protocol)
{
    return protocol == PROTOCOL_HTTP1 ? SPAN(ALPN_HTTP1) : SPAN(ALPN_HTTP2 ALPN_HTTP1);
}

enum protocol codec_agreed(const SSL *tls)
{
    const unsigned char *name;
    unsigned len;
    SSL_get0_alpn_selected(tls, &name, &len);
    return span_equal(span_make(name, len), SPAN("h2")) ? PROTOCOL_HTTP2 : PROTOCOL_HTTP1;
}

enum protocol codec_sniff(struct span first_bytes)
{
    if (span_starts_with(first_bytes, SPAN(HTTP2_PREFACE_START)))
        return PROTOCOL_HTTP2;
    return span_starts_with(SPAN(HTTP2_PREFACE_START), first_bytes) ? PROTOCOL_ANY : PROTOCOL_HTTP1;
}

const char *codec_why_broken(const struct transport *transport)
{
    if (transport->tls && SSL_get_verify_result(transport->tls) != X509_V_OK)
        return "it renegotiated TLS with a certificate that is not accepted";
    return "the connection broke";
}
