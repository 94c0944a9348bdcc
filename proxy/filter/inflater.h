/* Undoes one content coding, a bounded piece at a time. A zeroed struct has no coding. */
#pragma once

#define ZLIB_CONST
#include <zlib.h>

#include "common/buf.h"

/* However much its input expands, it comes out in pieces of this size. */
#define INFLATER_PIECE (32 * KIB)

enum coding {
    CODING_NONE,
    CODING_GZIP,
    CODING_DEFLATE,
    /* These two can ask for 16 and 128 MiB, so their user must charge `memory` to a session. */
    CODING_BROTLI,
    CODING_ZSTD,
};

/* It must not move once it has begun. */
struct inflater {
    enum coding coding;
    /*
     * Input that turns out not to be in this coding from the start of a member on, because a label
     * is wrong or there is padding at the end, is given as it is instead of failing.
     */
    bool passes_plain;
    struct buf in;  /* the owner adds compressed bytes here */
    bool is_inside; /* of a compressed member that has not ended */
    size_t memory;  /* that the library holds */

    uint64_t taken; /* of the input */
    /* The input up to here holds nothing that has not come out, but for a symbol that is cut off.
     */
    uint64_t settled;

    union {
        z_stream zlib;
        struct BrotliDecoderStateStruct *brotli;
        struct ZSTD_DCtx_s *zstd;
    };
    size_t zstd_wants; /* the rest of its block, and the next block's header */
    size_t kept;       /* of `in`: taken, but kept until the member proves to be in this coding */
    bool is_started, may_hold_more, is_plain;
    bool has_output, has_new_output; /* in this member; since `settled` */
};

/* The coding with this name in Content-Encoding, or CODING_NONE. */
enum coding inflater_coding_named(struct span name);

/* Notes a list of codings from a header. False if they are more than one gzip or deflate. */
MUST_USE bool inflater_choose(struct inflater *inflater, struct span list);

bool inflater_has_work(const struct inflater *inflater);
/* Only when it has work. Adds one piece to `out`; false if the input is damaged. */
MUST_USE bool inflater_step(struct inflater *inflater, struct buf *out);
void inflater_free(struct inflater *inflater);
