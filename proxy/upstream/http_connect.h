/* Asks a company's HTTP proxy for a tunnel (RFC 9110 9.3.6). */
#pragma once

#include "proxy/codec/failure.h"
#include "proxy/io/transport.h"
#include "proxy/upstream/route.h"

/* `authorization` is the value for Proxy-Authorization, or empty. */
void via_ask(struct transport *transport, const struct route *route, struct span authorization);

/* True once the tunnel is open. Its first bytes may then be in the transport already. */
bool via_await(struct transport *transport, const struct route *route, struct failure *failure);
