/*
 * TLS towards agents. P5: the proxy never has the CA's key. It makes a key of its own, and the
 * broker signs a leaf certificate for that key for each host. Leaves are cached while they are
 * fresh.
 */
#pragma once

#include <openssl/ssl.h>

#include "common/host.h"

#define LEAF_CACHE_MAX 1024
/* In a full cache, a session that has added this many leaves evicts its own. */
#define LEAF_CACHE_SESSION_MAX (LEAF_CACHE_MAX / 4)

/* Makes the key, and adds its public half as DER. */
void tls_server_init(struct buf *public_key);

/* Both return a reference that the caller frees, or NULL. */
X509 *leaf_cache_find(const struct host *host);
X509 *leaf_cache_add(const struct host *host, struct span der, uint64_t session);

/* A server whose handshake fails if the client names another host. `host` must outlive it. */
SSL *tls_server_new(X509 *leaf, const struct host *host);

/* Whether the client's hello named a host other than the server's. */
bool tls_server_saw_other_name(const SSL *tls);
