/*
 * What trust stores need to know of the gateway's CA. The certificate is cut up and not decoded,
 * because decoding its key would slow the start of each run.
 */
#pragma once

#include "common/buf.h"
#include "common/error.h"

struct ca_entry {
    struct buf pem, der;
    struct span serial, subject; /* in `der`, with their tags. The subject is the issuer too. */
    unsigned long subject_hash;  /* names it in a directory of OpenSSL's */
};

/* Takes the first certificate of a bundle that roots_add_bundle has made. */
MUST_USE bool ca_entry_read(struct ca_entry *entry, struct span bundle, struct error *err);
void ca_entry_free(struct ca_entry *entry);

/*
 * Adds a cert9.db, the SQLite file in which NSS and so Chromium look for the user's CAs. It adds
 * nothing if SQLite is not installed: then neither is NSS.
 */
MUST_USE bool ca_entry_add_nss_store(const struct ca_entry *entry, struct buf *out,
                                     struct error *err);
