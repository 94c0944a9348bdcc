/* Where a lease lets a request go. Requests share a connection only if their routes are equal. */
#pragma once

#include "policy/rules/target.h"
#include "proxy/codec/codec.h"

struct route {
    uint64_t session;
    enum scheme scheme;
    enum protocol protocol;
    struct host host; /* the name that TLS must prove */

    /* The host itself, or its pin, or a company's proxy if `via_port` is not 0. */
    struct host dial_host;
    uint16_t dial_port; /* the upstream's */
    uint16_t via_port;
    bool is_tunnelled; /* through that proxy, by CONNECT */
    bool any_address;
};
