/* The trust anchors: the certificates at which a server's chain may end. */
#pragma once

#include <openssl/x509.h>

#include "common/span.h"

/* The distribution's roots, each under the hash of its subject (openssl-rehash(1)). */
#define ANCHORS_HASHED_DIRECTORY "/etc/ssl/certs"

/* A store, for X509_STORE_free, of the certificates in `own` and `roots`. Both are PEM. */
X509_STORE *anchors_new(struct span own, struct span roots);
