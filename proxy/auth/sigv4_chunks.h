/*
 * An S3 body whose chunks are signed one by one, each signature covering the one before. Signing
 * them again changes no length.
 */
#pragma once

#include "proxy/auth/sigv4.h"

/* A chunk's signature comes before its data, so each is held whole. */
#define CHUNKS_SIZE_MAX (16 * MIB)

/* Starts zeroed, except that `previous` is the signature of the request's head. */
struct chunks {
    struct buf previous;
    struct buf in; /* the owner adds the client's bytes here */
    bool has_last; /* the empty chunk has passed; only trailers can follow */
};

/* Adds all chunks that are whole to `out`. Returns NULL, or a literal that says what is wrong. */
const char *chunks_sign(struct chunks *chunks, const struct sigv4_signer *signer, struct buf *out);
/* The same for the trailers, when the body has ended. */
const char *chunks_finish(struct chunks *chunks, const struct sigv4_signer *signer,
                          struct buf *out);
void chunks_free(struct chunks *chunks);
