/*
 * Gets the text out of a copy of a body, for a scanner: through gzip and deflate, WebSocket frames,
 * gRPC envelopes and aws-chunked. The body itself goes on unchanged. A zeroed struct reads a plain
 * body.
 */
#pragma once

#include "proxy/codec/head.h"
#include "proxy/filter/inflater.h"
#include "proxy/inspect/scan/scanner.h"

struct unwrap {
    enum {
        FRAMING_NONE,
        FRAMING_WEBSOCKET,
        FRAMING_ENVELOPES,
        FRAMING_AWS_CHUNKS,
    } framing;
    struct inflater inflater;
    struct buf in, inflated;
    char start[4]; /* the first bytes of the text, for a byte-order mark */
    size_t start_length;

    /* Of the current frame. */
    uint64_t remaining;
    bool is_compressed, ends_message, is_mid_message;
    uint8_t mask[4];
    size_t mask_at;
};

/* Each of these is false if the body is malformed, or if a peer could read it differently. */
MUST_USE bool unwrap_begin(struct unwrap *self, const struct head *head);
/* Reads a bounded part of the bytes added to `in`, and says whether to call it again. */
MUST_USE bool unwrap_step(struct unwrap *self, struct scanner *scanner, bool *has_more);
MUST_USE bool unwrap_is_complete(const struct unwrap *self);

void unwrap_free(struct unwrap *self);
