/* Undoes one content coding, a bounded piece at a time. A zeroed struct has no coding. */
#pragma once

#define ZLIB_CONST
#include <zlib.h>

#include "common/buf.h"

/* However much the input expands, one step gives at most this much output. */
#define INFLATER_PIECE (32 * KIB)

enum coding {
    CODING_NONE,
    CODING_GZIP,
    CODING_DEFLATE,
    /* These two can ask for 16 and 128 MiB, so their user must charge `memory` to a session. */
    CODING_BROTLI,
    CODING_ZSTD,
};

/* The libraries keep its address, so it must not move after its first step. */
struct inflater {
    enum coding coding;
    /*
     * Set by the owner. If a member (one compressed stream of several) turns out not to be in this
     * coding at all, as when the label is wrong or the body is padded, pass it on as it is.
     */
    bool passes_plain;
    struct buf in;     /* the owner adds compressed bytes here */
    bool is_in_member; /* a member has begun and not ended */
    size_t memory;     /* the bytes that the library has allocated */

    uint64_t consumed; /* how much input has been read */
    /* All that the input up to here encodes has come out, except for a symbol that is cut off. */
    uint64_t flushed;

    union {
        z_stream zlib;
        struct BrotliDecoderStateStruct *brotli;
        struct ZSTD_DCtx_s *zstd;
    };
    size_t zstd_wants; /* bytes: the rest of the block, and the next block's header */
    size_t retained;   /* bytes of `in` that are consumed, but needed if the member is plain */
    bool is_started, may_hold_more, is_plain;
    bool has_output, has_new_output; /* in this member; since `flushed` last moved */
};

/* The coding with this name in Content-Encoding, or CODING_NONE. */
enum coding inflater_coding_named(struct span name);

/* Sets the coding from a header's list. False for any coding but a single gzip or deflate. */
MUST_USE bool inflater_choose(struct inflater *inflater, struct span list);

bool inflater_has_work(const struct inflater *inflater);
/* Only when it has work. Adds one piece to `out`; false if the input is damaged. */
MUST_USE bool inflater_step(struct inflater *inflater, struct buf *out);
void inflater_free(struct inflater *inflater);
