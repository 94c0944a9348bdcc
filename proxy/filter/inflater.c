#include "proxy/filter/inflater.h"

#include <brotli/decode.h>
#include <malloc.h>
/* For an allocator of our own, without which a window that held a secret would not be wiped. */
#define ZSTD_STATIC_LINKING_ONLY
#include <zstd.h>
#include <zstd_errors.h>

#include "common/error.h"

#define GZIP_MAGIC_SIZE 2
#define GZIP_FIRST_BYTE 0x1f

/* One call of a library. It moves `in` and `out` past what it has read and written. */
struct inflate_step {
    struct span in;
    char *out;
    size_t room;
};

enum inflate_result {
    RESULT_MORE,
    RESULT_END, /* of a member */
    RESULT_DAMAGED,
    RESULT_UNRECOGNIZED, /* damaged, or, if there has been no output, not in this coding at all */
};

static void *allocate(void *context, size_t size)
{
    void *block = mem_alloc(size);
    ((struct inflater *)context)->memory += malloc_usable_size(block);
    return block;
}

static void *allocate_array(void *context, unsigned count, unsigned size)
{
    return allocate(context, (size_t)count * size);
}

static void release(void *context, void *block)
{
    ((struct inflater *)context)->memory -= block ? malloc_usable_size(block) : 0;
    mem_free(block);
}

/*
 * "deflate" should have zlib's wrapper (RFC 9110 8.4.1.2), but some servers send it bare. P1:
 * clients take gzip's wrapper and zlib's under either name, so neither may pass for plain text.
 */
static int window_bits(const struct inflater *inflater)
{
    unsigned char first = (unsigned char)buf_span(&inflater->in).ptr[0];
    if (inflater->coding == CODING_GZIP || first == GZIP_FIRST_BYTE)
        return MAX_WBITS + 32;
    return (first & 0x8fU) == Z_DEFLATED ? MAX_WBITS : -MAX_WBITS;
}

static bool begin_zlib(struct inflater *inflater)
{
    if (inflater->is_started)
        return inflateReset(&inflater->zlib) == Z_OK;
    inflater->zlib = (z_stream){.zalloc = allocate_array, .zfree = release, .opaque = inflater};
    return inflateInit2(&inflater->zlib, window_bits(inflater)) == Z_OK;
}

static enum inflate_result step_zlib(struct inflater *inflater, struct inflate_step *step)
{
    z_stream *zlib = &inflater->zlib;
    zlib->next_in = (const Bytef *)step->in.ptr;
    zlib->avail_in = (uInt)step->in.len;
    zlib->next_out = (Bytef *)step->out;
    zlib->avail_out = (uInt)step->room;
    int result = inflate(zlib, Z_SYNC_FLUSH);
    span_take(&step->in, step->in.len - zlib->avail_in);
    step->room = zlib->avail_out;

    if (result == Z_OK || result == Z_BUF_ERROR)
        return RESULT_MORE;
    if (result == Z_STREAM_END)
        return RESULT_END;
    bool has_magic = inflater->coding == CODING_GZIP && zlib->total_in > GZIP_MAGIC_SIZE;
    return result == Z_DATA_ERROR && !has_magic ? RESULT_UNRECOGNIZED : RESULT_DAMAGED;
}

static void end_zlib(struct inflater *inflater)
{
    inflateEnd(&inflater->zlib);
}

static void end_brotli(struct inflater *inflater)
{
    BrotliDecoderDestroyInstance(inflater->brotli);
}

static bool begin_brotli(struct inflater *inflater)
{
    if (inflater->is_started)
        end_brotli(inflater);
    inflater->brotli = mem_check(BrotliDecoderCreateInstance(allocate, release, inflater));
    return true;
}

static enum inflate_result step_brotli(struct inflater *inflater, struct inflate_step *step)
{
    const uint8_t *in = (const uint8_t *)step->in.ptr;
    uint8_t *out = (uint8_t *)step->out;
    BrotliDecoderResult result;
    /*
     * P1: a call that fails loses its output, and a member with no output is taken for plain text.
     * So until the first output the library gets one byte at a time.
     */
    do {
        size_t given = inflater->has_output ? step->in.len : MIN(step->in.len, 1);
        size_t left = given;
        result =
            BrotliDecoderDecompressStream(inflater->brotli, &left, &in, &step->room, &out, NULL);
        span_take(&step->in, given - left);
    } while (result == BROTLI_DECODER_RESULT_NEEDS_MORE_INPUT && step->in.len &&
             step->room == INFLATER_PIECE);

    if (result != BROTLI_DECODER_RESULT_ERROR)
        return result == BROTLI_DECODER_RESULT_SUCCESS ? RESULT_END : RESULT_MORE;
    /* Brotli has no magic number, but input that got as far as allocating a window was Brotli. */
    return inflater->memory < 64 * KIB ? RESULT_UNRECOGNIZED : RESULT_DAMAGED;
}

static bool begin_zstd(struct inflater *inflater)
{
    ZSTD_customMem allocator = {allocate, release, inflater};
    if (!inflater->is_started)
        inflater->zstd = mem_check(ZSTD_createDCtx_advanced(allocator));
    inflater->zstd_wants = 1;
    return true;
}

/*
 * P1: a block is decoded only when it is whole, but a client can read its literals before that. So
 * the library is given one block at a time, and then output means that no part of a later one has
 * been taken.
 */
static enum inflate_result step_zstd(struct inflater *inflater, struct inflate_step *step)
{
    size_t most = inflater->may_hold_more ? 0 : inflater->zstd_wants;
    ZSTD_inBuffer in = {step->in.ptr, MIN(step->in.len, most)};
    ZSTD_outBuffer out = {step->out, step->room};
    size_t result = ZSTD_decompressStream(inflater->zstd, &out, &in);
    span_take(&step->in, in.pos);
    step->room -= out.pos;
    inflater->zstd_wants = result;

    if (!ZSTD_isError(result))
        return result ? RESULT_MORE : RESULT_END;
    return ZSTD_getErrorCode(result) == ZSTD_error_prefix_unknown ? RESULT_UNRECOGNIZED
                                                                  : RESULT_DAMAGED;
}

static void end_zstd(struct inflater *inflater)
{
    ZSTD_freeDCtx(inflater->zstd);
}

static const struct {
    bool (*begin)(struct inflater *); /* starts a member */
    enum inflate_result (*step)(struct inflater *, struct inflate_step *);
    void (*end)(struct inflater *);
} libraries[] = {
    [CODING_GZIP] = {begin_zlib, step_zlib, end_zlib},
    [CODING_DEFLATE] = {begin_zlib, step_zlib, end_zlib},
    [CODING_BROTLI] = {begin_brotli, step_brotli, end_brotli},
    [CODING_ZSTD] = {begin_zstd, step_zstd, end_zstd},
};

enum coding inflater_coding_named(struct span name)
{
    static const struct {
        struct span name;
        enum coding coding;
    } names[] = {
        {SPAN_INIT("gzip"), CODING_GZIP},       {SPAN_INIT("x-gzip"), CODING_GZIP},
        {SPAN_INIT("deflate"), CODING_DEFLATE}, {SPAN_INIT("br"), CODING_BROTLI},
        {SPAN_INIT("zstd"), CODING_ZSTD},
    };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (span_equal_nocase(name, names[i].name))
            return names[i].coding;
    }
    return CODING_NONE;
}

bool inflater_choose(struct inflater *inflater, struct span list)
{
    while (list.len) {
        struct span name = span_trim(span_take_until(&list, ','));
        enum coding coding = inflater_coding_named(name);
        if (name.len == 0 || span_equal_nocase(name, SPAN("identity")))
            continue;
        REQUIRE(inflater->coding == CODING_NONE &&
                (coding == CODING_GZIP || coding == CODING_DEFLATE));
        inflater->coding = coding;
    }
    return true;
}

bool inflater_has_work(const struct inflater *inflater)
{
    return buf_len(&inflater->in) > inflater->retained || inflater->may_hold_more;
}

static void pass_plain(struct inflater *inflater, struct buf *out)
{
    struct span piece = buf_take(&inflater->in, INFLATER_PIECE);
    buf_add(out, piece);
    inflater->flushed = inflater->consumed += piece.len;
}

static void switch_to_plain(struct inflater *inflater)
{
    inflater->consumed = inflater->flushed;
    inflater->retained = 0;
    inflater->is_in_member = inflater->may_hold_more = false;
    inflater->is_plain = true;
}

bool inflater_step(struct inflater *inflater, struct buf *out)
{
    if (inflater->is_plain) {
        pass_plain(inflater, out);
        return true;
    }
    if (!inflater->is_in_member) {
        REQUIRE(libraries[inflater->coding].begin(inflater));
        inflater->is_started = true;
        inflater->has_output = false;
    }

    struct span in = span_skip(buf_span(&inflater->in), inflater->retained);
    struct inflate_step step = {in, buf_reserve(out, INFLATER_PIECE), INFLATER_PIECE};
    enum inflate_result result = libraries[inflater->coding].step(inflater, &step);
    buf_commit(out, INFLATER_PIECE - step.room);
    inflater->consumed += in.len - step.in.len;
    inflater->retained += in.len - step.in.len;
    inflater->has_output |= step.room < INFLATER_PIECE;
    inflater->has_new_output |= step.room < INFLATER_PIECE;
    inflater->is_in_member = result != RESULT_END;
    inflater->may_hold_more = inflater->is_in_member && step.room == 0;

    bool may_be_plain = inflater->passes_plain && inflater->is_in_member && !inflater->has_output;
    if (may_be_plain && result == RESULT_UNRECOGNIZED) {
        switch_to_plain(inflater);
        return true;
    }
    if (!may_be_plain) {
        buf_consume(&inflater->in, inflater->retained);
        inflater->retained = 0;
    }
    REQUIRE(result == RESULT_MORE || result == RESULT_END);
    if (result == RESULT_END || (inflater->has_new_output && !inflater->may_hold_more)) {
        inflater->flushed = inflater->consumed;
        inflater->has_new_output = false;
    }
    return true;
}

void inflater_free(struct inflater *inflater)
{
    if (inflater->is_started)
        libraries[inflater->coding].end(inflater);
    buf_free(&inflater->in);
}
