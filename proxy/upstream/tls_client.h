/*
 * TLS towards upstreams, always verified. Parsing all of the system's roots takes tens of
 * milliseconds, so a root is parsed only when a chain first names it.
 */
#pragma once

#include <openssl/ssl.h>

#include "common/host.h"

/* Both are PEM text: the policy's own certificates, and the system's roots. */
void trust_configure(struct span own, struct span roots);

/* A client that completes its handshake only if the peer proves to be `host`. */
SSL *trust_new_client(const struct host *host, struct span alpn);
