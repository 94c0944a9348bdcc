/* AWS Signature Version 4: reading a client's signature, and making one with a leased key. */
#pragma once

#include "common/buf.h"
#include "proxy/codec/head.h"

#define SIGV4_ALGORITHM "AWS4-HMAC-SHA256"
/* A digest or signature in hex. */
#define SIGV4_HEX_LENGTH 64

struct sigv4_authorization {
    struct span key_id;
    struct span scope; /* DATE/REGION/SERVICE/aws4_request */
    struct span signed_names;
};

/* False unless the value is an Authorization of this algorithm and nothing more. */
MUST_USE bool sigv4_read_authorization(struct sigv4_authorization *parts, struct span value);

/* Whether a header is such an Authorization, with this key id. If so, it sets `scope`. */
bool sigv4_has_key_id(struct span name, struct span value, struct span key_id, struct span *scope);

struct sigv4_signer {
    struct span key; /* derived for `scope`; it signs nothing for another day, region or service */
    struct span scope;
    struct span time; /* as in X-Amz-Date */
};

/*
 * Adds the canonical request to `out`, and the names that it covers to `names`: Host, every X-Amz-*
 * header, and those of `wanted` that the head has. S3 signs its paths as they are; other services
 * normalize them and encode them once more.
 */
void sigv4_add_canonical(struct buf *out, struct buf *names, const struct head *head,
                         struct span wanted, bool is_s3, struct span payload_hash);

struct span sigv4_service(struct span scope);
/* Whether the service is S3 or a variant of it, such as S3 Express. */
bool sigv4_is_s3(struct span scope);

/* Adds the SHA-256 in hex. */
void sigv4_add_hash(struct buf *out, struct span bytes);

/* Adds the signature of ALGORITHM`suffix`, the time, the scope and `rest`, each on a line. */
void sigv4_add_signature(struct buf *out, const struct sigv4_signer *signer, const char *suffix,
                         struct span rest);
