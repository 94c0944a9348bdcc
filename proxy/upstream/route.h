/* Where a lease lets a request go. P2: only requests with equal routes share a connection. */
#pragma once

#include "ipc/message.h"
#include "proxy/codec/protocol.h"

struct route {
    uint64_t session;
    enum scheme scheme;
    enum protocol protocol;
    struct host host; /* the name that TLS must prove */

    /* The host itself, or its pin, or a company's proxy if `via_port` is not 0. */
    struct host dial_host;
    uint16_t dial_port; /* the upstream's */
    uint16_t via_port;
    bool is_tunnelled; /* through the company's proxy, by CONNECT */
    bool any_address;  /* addresses that are not public may be dialled */
};

/* Whether a company's proxy is sent the request itself, and not a CONNECT. */
static inline bool route_is_forwarded(const struct route *route)
{
    return route->via_port && !route->is_tunnelled;
}
