/* Writes parts as HTTP/1.1. All framing is made anew from the head, never copied from a peer. */
#pragma once

#include "common/buf.h"
#include "proxy/codec/head.h"

enum http1_framing {
    HTTP1_NO_BODY,
    HTTP1_BY_LENGTH,
    HTTP1_BY_CHUNKS,
    HTTP1_BY_CLOSE,
};

/* `connection` is the value for a Connection header, or NULL. */
void http1_encode_head(struct buf *out, const struct head *head, enum http1_framing framing,
                       const char *connection);
void http1_encode_data(struct buf *out, struct span data, enum http1_framing framing);
/* Only chunks can carry trailers, which may be NULL. */
void http1_encode_end(struct buf *out, const struct head *trailers, enum http1_framing framing);
