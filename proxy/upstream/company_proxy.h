/* Reaching an upstream through the HTTP proxy of network.via. */
#pragma once

#include "proxy/codec/failure.h"
#include "proxy/upstream/route.h"

#define COMPANY_PROXY_NAME "the proxy of network.via"

/* The CONNECT that opens a tunnel for the route (RFC 9110 9.3.6), or NULL if it needs none. */
struct head *company_proxy_new_connect(const struct route *route);
void company_proxy_send_connect(struct transport *transport, const struct head *connect);
/* True once the tunnel is open. Its first bytes may then be in the transport already. */
bool company_proxy_await_tunnel(struct transport *transport, const struct route *route,
                                struct failure *failure);

/* Passes a part of a response on, but for a 407: the agent would take that for Postern's own. */
struct part company_proxy_check(const struct route *route, struct part part);
