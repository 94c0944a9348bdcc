/* Readers of bodies that come in pieces. Where they are cut changes nothing. */
#include "proxy/auth/sigv4_chunks.h"
#include "proxy/filter/inflate.h"
#include "proxy/inspect/scan/unwrap.h"
#include "proxy/scrub/aws_error.h"
#include "proxy/scrub/framing/framing.h"
#include "proxy/scrub/framing/range.h"
#include "tests/fuzz/bodies/readers.h"

/* Adds what it makes of a body. False if it refuses it. */
typedef bool body_reader(struct buf *out, struct span fields, struct span body,
                         struct cutter cutter);

static void check_cuts(body_reader *read, struct span fields, struct span body,
                       struct cutter cutter)
{
    AUTO_BUF struct buf whole = {0};
    AUTO_BUF struct buf cut = {0};
    bool is_taken = read(&whole, fields, body, (struct cutter){0});
    CHECK(is_taken == read(&cut, fields, body, cutter));
    if (is_taken)
        CHECK_SAME(buf_span(&whole), buf_span(&cut));
}

/* The request's Content-Length has gone out already, so signing may change no length. */
static bool sign_chunks(struct buf *out, struct span fields, struct span body, struct cutter cutter)
{
    const struct sigv4_signer signer = {SPAN("key"), SPAN("scope"), SPAN("time")};
    AUTO(chunks_free) struct chunks chunks = {0};
    (void)fields;
    for (struct span rest = body; rest.len;) {
        buf_add(&chunks.in, cutter_take(&cutter, &rest));
        REQUIRE(!chunks_sign(&chunks, &signer, out));
    }
    REQUIRE(!chunks_finish(&chunks, &signer, out));
    CHECK(buf_len(out) == body.len);
    return true;
}

void check_signed_chunks(struct span fields, struct span body, struct cutter cutter)
{
    check_cuts(sign_chunks, fields, body, cutter);
}

static bool unwrap_all(struct scanner *scanner, const struct head *head, struct span body,
                       struct cutter cutter)
{
    AUTO(unwrap_free) struct unwrap unwrap = {0};
    REQUIRE(unwrap_begin(&unwrap, head));
    while (body.len) {
        buf_add(&unwrap.in, cutter_take(&cutter, &body));
        for (bool has_more = true; has_more;)
            REQUIRE(unwrap_step(&unwrap, scanner, &has_more));
    }
    scanner_feed(scanner, SPAN(""), true);
    return unwrap_is_complete(&unwrap);
}

/* Adds the set of patterns that were found, as bits. */
static bool scan(struct buf *out, struct span fields, struct span body, struct cutter cutter)
{
    AUTO(head_free_at) struct head *head = pipe_head(0, fields);
    if (head_find(head, SPAN("upgrade")))
        head->upgrade = SPAN("websocket");
    struct scanner *scanner =
        scanner_new(head_find(head, SPAN("server")) ? SCAN_RESPONSES : SCAN_REQUESTS);
    if (head_find(head, SPAN("own")))
        scanner_add(scanner, SPAN("own"), SPAN("\\bEMP-\\d{2,4}\\b"));
    bool is_read = unwrap_all(scanner, head, body, cutter);

    uint64_t found = 0;
    for (const char *name; (name = scanner_take(scanner));) {
        size_t at = 0;
        while (scan_built_in[at].name && strcmp(scan_built_in[at].name, name) != 0)
            at++;
        found |= UINT64_C(1) << at;
    }
    buf_add_number(out, found);
    scanner_free(scanner);
    return is_read;
}

void check_scanner(struct span fields, struct span body, struct cutter cutter)
{
    check_cuts(scan, fields, body, cutter);
}

static bool decode(struct buf *out, struct span fields, struct span body, struct cutter cutter)
{
    AUTO_PIPE struct pipe pipe;
    struct scrubbing scrubbing = {0};
    pipe_init(&pipe, pipe_head(400, fields), body, cutter);
    pipe_run(&pipe,
             filter_aws_error(filter_grpc(filter_inflate_response(&pipe.bottom)), &scrubbing));
    buf_add(out, buf_span(&pipe.body));
    return !pipe.why;
}

/* Whatever is decoded on the side or followed, what comes out is what went in, or its start. */
static void check_unchanged(struct span fields, struct span body, struct cutter cutter)
{
    AUTO_PIPE struct pipe pipe;
    struct compressed *compressed = compressed_new(NULL, NULL, true);
    pipe_init(&pipe, pipe_head(200, fields), body, cutter);
    pipe_run(&pipe,
             compressed_restore(compressed,
                                filter_aws_events(compressed_decode(compressed, &pipe.bottom))));
    CHECK_SAME(buf_span(&pipe.body), span_head(body, pipe.why ? buf_len(&pipe.body) : body.len));
}

void check_codings(struct span fields, struct span body, struct cutter cutter)
{
    check_cuts(decode, fields, body, cutter);
    check_unchanged(fields, body, cutter);
}

static bool take_range(const struct head *head, uint64_t *first, uint64_t *last)
{
    const struct field *field = head_find(head, SPAN("content-range"));
    struct span value = field ? field->value : SPAN("");
    return span_take_prefix_nocase(&value, SPAN("bytes ")) &&
           span_to_number(span_take_until(&value, '-'), UINT64_MAX, first) &&
           span_to_number(span_take_until(&value, '/'), UINT64_MAX, last);
}

static char byte_at(uint64_t position)
{
    return (char)(position % 251);
}

/*
 * `fields` are the request's, and `body` has the response's. The upstream sends the range that it
 * names, as far as a limit, and the client gets the bytes that its own Content-Range names.
 */
void check_range(struct span fields, struct span body, struct cutter cutter)
{
    AUTO(head_free_at) struct head *request = pipe_head(0, fields);
    AUTO_BUF struct buf sent = {0};
    struct head *response = pipe_head(206, body);
    uint64_t first, last;
    if (take_range(response, &first, &last)) {
        for (uint64_t at = first; at <= last && at - first < 10 * KIB; at++)
            buf_add_byte(&sent, byte_at(at));
    }
    cutter.longest *= 64;
    AUTO_PIPE struct pipe pipe;
    pipe_init(&pipe, response, buf_span(&sent), cutter);
    struct filter *top = filter_range(&pipe.bottom, request, 0, NULL);
    if (top == &pipe.bottom) {
        CHECK(!head_find(request, SPAN("range")));
        return;
    }
    pipe_run(&pipe, top);
    if (pipe.why)
        return;
    struct span got = buf_span(&pipe.body);
    CHECK(pipe.head->length == (int64_t)got.len);
    if (pipe.head->status == 416)
        return;
    CHECK(take_range(pipe.head, &first, &last) && last - first + 1 == got.len);
    CHECK(got.len && got.ptr[0] == byte_at(first) && got.ptr[got.len - 1] == byte_at(last));
}
