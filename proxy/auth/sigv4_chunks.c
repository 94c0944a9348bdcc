#include "proxy/auth/sigv4_chunks.h"

#include "common/encode.h"
#include "proxy/filter/frames.h"

#define CHUNK_MARK ";chunk-signature="
#define TRAILER_MARK "x-amz-trailer-signature:"
#define TRAILERS_MAX (16 * KIB)
#define MALFORMED "the body is not in the signed chunks that X-Amz-Content-Sha256 announces"

/* Makes the next signature of the chain, and adds it to `out`. */
static void add_next(struct chunks *chunks, const struct sigv4_signer *signer, bool is_trailer,
                     struct span data, struct buf *out)
{
    AUTO_BUF struct buf rest = {0};
    buf_printf(&rest, "%s\n", buf_text(&chunks->previous));
    if (!is_trailer) {
        sigv4_add_hash(&rest, SPAN(""));
        buf_add_byte(&rest, '\n');
    }
    sigv4_add_hash(&rest, data);

    buf_clear(&chunks->previous);
    sigv4_add_signature(&chunks->previous, signer, is_trailer ? "-TRAILER" : "-PAYLOAD",
                        buf_span(&rest));
    buf_add(out, buf_span(&chunks->previous));
}

static bool is_signature(struct span extension)
{
    return span_take_prefix(&extension, SPAN(CHUNK_MARK)) &&
           span_take_while(&extension, hex_is_digit).len == SIGV4_HEX_LENGTH &&
           span_equal(extension, SPAN("\r\n"));
}

const char *chunks_sign(struct chunks *chunks, const struct sigv4_signer *signer, struct buf *out)
{
    while (!chunks->has_last) {
        struct span rest = buf_span(&chunks->in);
        struct span extension;
        uint64_t size;
        enum frame_status status = aws_chunk_take_header(&rest, &size, &extension);
        if (status == FRAME_INCOMPLETE)
            return NULL;
        if (status == FRAME_MALFORMED || !is_signature(extension))
            return MALFORMED;
        struct span header = span_head(buf_span(&chunks->in), buf_len(&chunks->in) - rest.len);
        if (size > CHUNKS_SIZE_MAX)
            return "a signed chunk is over 16 MiB; have the client send smaller ones";
        struct span after = size ? SPAN("\r\n") : SPAN("");
        if (rest.len < size + after.len)
            return NULL;
        struct span data = span_take(&rest, size);
        if (!span_take_prefix(&rest, after))
            return MALFORMED;

        buf_add(out, span_head(header, header.len - SIGV4_HEX_LENGTH - strlen("\r\n")));
        add_next(chunks, signer, false, data, out);
        buf_add(out, SPAN("\r\n"));
        buf_add(out, data);
        buf_add(out, after);
        buf_consume(&chunks->in, buf_len(&chunks->in) - rest.len);
        chunks->has_last = size == 0;
    }
    return buf_len(&chunks->in) > TRAILERS_MAX ? MALFORMED : NULL;
}

const char *chunks_finish(struct chunks *chunks, const struct sigv4_signer *signer, struct buf *out)
{
    struct span rest = buf_span(&chunks->in);
    struct span trailers = span_take(&rest, span_search(rest, SPAN(TRAILER_MARK)));
    AUTO_BUF struct buf canonical = {0};

    if (!chunks->has_last)
        return MALFORMED;
    buf_add(out, trailers);
    if (rest.len == 0)
        return NULL;

    /* Clients end these lines in several ways, and sign each with one LF. */
    while (trailers.len) {
        buf_add(&canonical, span_take_while(&trailers, ascii_is_not_line_end));
        buf_add_byte(&canonical, '\n');
        span_take_while(&trailers, ascii_is_line_end);
    }
    buf_add(out, span_take(&rest, strlen(TRAILER_MARK)));
    if (span_take_while(&rest, hex_is_digit).len != SIGV4_HEX_LENGTH)
        return MALFORMED;
    add_next(chunks, signer, true, buf_span(&canonical), out);
    buf_add(out, rest);
    return NULL;
}

void chunks_free(struct chunks *chunks)
{
    buf_free(&chunks->previous);
    buf_free(&chunks->in);
}
