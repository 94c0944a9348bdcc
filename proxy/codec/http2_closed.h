/*
 * Finds frames on streams that their sender has closed (RFC 9113 5.1). nghttp2 drops those with no
 * callback, so the frames' headers are read here as well. Only the peer's own END_STREAM and
 * RST_STREAM count: a frame that it sent before it saw our reset is no error.
 */
#pragma once

#include "common/span.h"

#define FRAME_HEADER_SIZE 9
/* Frames on older streams than these are dropped without an answer, as the RFC allows. */
#define RECENT_STREAMS 256

/* A zeroed struct is at the start of a server's bytes. For a client's, set the first two fields. */
struct closed_streams {
    bool peer_is_client;
    size_t skip; /* the bytes left of the preface, or of a frame's payload */

    uint8_t header[FRAME_HEADER_SIZE];
    size_t header_len;
    uint32_t highest;
    uint8_t states[RECENT_STREAMS];
};

/* The answer that a frame calls for: a RST_STREAM, or a GOAWAY if `stream` is 0. */
struct frame_error {
    uint32_t code; /* 0 for none */
    int32_t stream;
};

/* Takes bytes from `input`, up to the end of the first frame header that is an error. */
struct frame_error closed_streams_check(struct closed_streams *self, struct span *input);
