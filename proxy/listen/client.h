/*
 * One connection from an agent. It speaks the proxy protocol until CONNECT makes it a tunnel; a
 * captured connection is a tunnel from the start. Inside a tunnel, TLS is ended and requests are
 * read again, unless a tcp:// rule makes it opaque. It frees itself.
 */
#pragma once

#include "proxy/exchange/exchange.h"

/* Takes `fd`. */
void client_start(const struct exchange_context *context, int fd, const struct ingress *ingress);
