/*
 * TLS towards agents. The proxy has one key of its own, which lives as long as it does; the broker
 * signs a leaf for that key for each host. Leaves are cached, up to a limit, while they are fresh.
 */
#pragma once

#include <openssl/ssl.h>

#include "common/host.h"

#define LEAVES_MAX 1024
/* In a full cache, a session that has added this many replaces its own. */
#define LEAVES_SHARE (LEAVES_MAX / 4)

/* Makes the key, and adds its public half as DER. */
void leaves_init(struct buf *public_key);

/* Both return a reference that the caller frees, or NULL. */
X509 *leaves_find(const struct host *host);
X509 *leaves_add(const struct host *host, struct span der, uint64_t session);

/* A server whose handshake fails if the client names another host. `host` must outlive it. */
SSL *leaves_new_server(X509 *leaf, const struct host *host);

/* Whether the client's hello named a host other than the server's. */
bool leaves_was_misnamed(const SSL *tls);
