#include "proxy/codec/http1_parse.h"
#include "proxy/codec/http1_encode.h"
#include "tests/unit/unit.h"

#define HEAD_LIMIT 400
#define POST "POST / HTTP/1.1\r\nHost: a\r\n"
#define CHUNKED POST "Transfer-Encoding: chunked\r\n\r\n"

static void describe_fields(struct buf *log, const struct head *head)
{
    for (size_t i = 0; head && i < head->field_count; i++)
        buf_printf(log, "[%.*s=%.*s]", SPAN_ARGS(head->fields[i].name),
                   SPAN_ARGS(head->fields[i].value));
}

static void describe(struct buf *log, const struct part *part)
{
    const struct head *head = part->head;
    if (part->kind == PART_HEAD && head->status)
        buf_printf(log, "<%u %.*s>", head->status, SPAN_ARGS(head->reason));
    else if (part->kind == PART_HEAD)
        buf_printf(log, "<%.*s %.*s|%.*s|%.*s>", SPAN_ARGS(head->method), SPAN_ARGS(head->scheme),
                   SPAN_ARGS(head->authority), SPAN_ARGS(head->target));
    describe_fields(log, head);
    buf_add(log, part->data);
    if (part->kind == PART_END)
        buf_add_text(log, "<end>");
    if (part->kind == PART_ERROR)
        buf_printf(log, "<%s: %s>", refusal_info(part->refusal)->code, part->why);
}

/* Parses messages until the bytes end. With a seed, they come in pieces of up to `most` bytes. */
static char *parse_all(struct span bytes, bool responses, uint64_t *seed, size_t most)
{
    const struct http1_parser fresh = {.reads_response = responses, .head_limit = HEAD_LIMIT};
    struct http1_parser parser = fresh;
    AUTO_BUF struct buf pending = {0};
    AUTO_BUF struct buf log = {0};

    for (bool has_ended = false;;) {
        struct span input = buf_span(&pending);
        struct part part = http1_parse(&parser, &input, has_ended);
        describe(&log, &part);
        head_free(part.head);
        buf_consume(&pending, buf_len(&pending) - input.len);
        if (part.kind == PART_ERROR || (part.kind == PART_END && parser.is_last))
            return span_dup(buf_span(&log));
        if (parser.state == HTTP1_MAY_SWITCH)
            http1_resolve_switch(&parser, false);
        if (part.kind == PART_END)
            parser = fresh;
        if (part.kind == PART_NONE) {
            has_ended = bytes.len == 0;
            buf_add(&pending, span_take(&bytes, seed ? 1 + pick(seed, most) : bytes.len));
        }
    }
}

#define CLOSED "<client_closed: the connection closed too early>"
#define GONE "<upstream_failed: the connection closed too early>"

static const struct sample {
    const char *bytes, *parts;
} good[] = {
    {"GET /a%2fb?c HTTP/1.1\r\nHost: a\r\nX:  b c\t\r\nx:\r\n\r\n",
     "<GET ||/a%2fb?c>[Host=a][X=b c][x=]<end>" CLOSED},
    {"\r\n\r\nGET http://a:81?q HTTP/1.0\r\n\r\n", "<GET http|a:81|/?q><end>"},
    {"CONNECT a:443 HTTP/1.1\r\n\r\n", "<CONNECT |a:443|><end>" CLOSED},
    {POST "Content-Length: 2\r\n\r\nhi" POST "Connection: close\r\n\r\n",
     "<POST ||/>[Host=a]hi<end><POST ||/>[Host=a]<end>"},
    {CHUNKED "2;x=\"y\"\r\nhi\r\nA\r\n0123456789\r\n0\r\nSum: 1\r\n\r\n",
     "<POST ||/>[Host=a]hi0123456789[Sum=1]<end>" CLOSED},
    {POST "Connection: x-hop, Host\r\nX-Hop: 1\r\nTE: gzip\r\nKeep-Alive: 1\r\nY: 2\r\n\r\n",
     "<POST ||/>[Host=a][Y=2]<end>" CLOSED},
    {POST "Content-Length: 3\r\n\r\nhi", "<POST ||/>[Host=a]hi" CLOSED},
    {"HTTP/1.1 103 Early\r\nL: 1\r\n\r\nHTTP/1.1 200\r\n\r\nall", "<103 Early>[L=1]<200 >all<end>"},
    {"HTTP/1.1 304 Same\r\nContent-Length: 9\r\n\r\n", "<304 Same><end>" GONE},
    {"HTTP/1.1 204 None\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", "<204 None><end>"},
    {"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n", "<200 OK>x" GONE},
    {CHUNKED "1 ; a\t= b;c ;d=\"\\\";\x80\";e=\"\"\r\nx\r\n0;f\r\n\r\n",
     "<POST ||/>[Host=a]x<end>" CLOSED},
    {"HTTP/1.1  200\tO\1K\nA: 1\n\t2\r\n 3\nB : 4\r5\nC D: 6\n\nall",
     "<200 O K>[A=1 2 3][B=4 5]all<end>"},
    {"HTTP/1.1 200 OK\r\nContent-Length: 1, 1\r\ncontent-length: 01\r\n\r\nx\r\n",
     "<200 OK>x<end>" GONE},
    {"HTTP/1.0 200 OK\nConnection: keep-alive\nTransfer-Encoding: chunked\n\n1 \nx\n0\nTE: 1\nA: "
     "2\n\n",
     "<200 OK>x[A=2]<end>"},
};

static const struct sample bad[] = {
    {POST "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", "both"},
    {POST "Content-Length: 1\r\nContent-Length: 1\r\n\r\n", "more than one Content-Length"},
    {POST "Content-Length: 1, 1\r\n\r\n", "plain number"},
    {POST "Content-Length: +1\r\n\r\n", "plain number"},
    {POST "Content-Length:\r\n\r\n", "plain number"},
    {POST "Content-Length: 18446744073709551617\r\n\r\n", "plain number"},
    {POST "Transfer-Encoding: xchunked\r\n\r\n", "not just"},
    {POST "Transfer-Encoding: gzip, chunked\r\n\r\n", "not just"},
    {POST "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n", "not just"},
    {POST "Transfer-Encoding : chunked\r\n\r\n", "colon"},
    {POST "Transfer-Encoding:\vchunked\r\n\r\n", "control"},
    {"POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n", "HTTP/1.0 has no"},
    {POST "A: b\r\n c\r\n\r\n", "folded"},
    {POST "A: b\rc\r\n\r\n", "control"},
    {POST "A: b\n\r\n", "LF without CR"},
    {POST ": b\r\n\r\n", "colon"},
    {"GET / HTTP/1.1\r\n\r\n", "no Host"},
    {"GET  / HTTP/1.1\r\n\r\n", "target"},
    {"GET /a b HTTP/1.1\r\n\r\n", "does not end in"},
    {"GET / HTTP/2.0\r\n\r\n", "does not end in"},
    {"GET a HTTP/1.1\r\n\r\n", "neither"},
    {"GET http:///a HTTP/1.1\r\n\r\n", "no host"},
    {"\x16\x03\x01", "not HTTP"},
    {CHUNKED "0x1\r\n", "hexadecimal"},
    {CHUNKED "1 \r\n", "hexadecimal"},
    {CHUNKED "1;a\rb\r\n", "extension"},
    {CHUNKED "1;\r\n", "extension"},
    {CHUNKED "1;a;\r\n", "extension"},
    {CHUNKED "1;;a\r\n", "extension"},
    {CHUNKED "1;=b\r\n", "extension"},
    {CHUNKED "1;a=\r\n", "extension"},
    {CHUNKED "1;a \r\n", "extension"},
    {CHUNKED "1;a b\r\n", "extension"},
    {CHUNKED "1;a=b c\r\n", "extension"},
    {CHUNKED "1;a=b=c\r\n", "extension"},
    {CHUNKED "1;a,b\r\n", "extension"},
    {CHUNKED "1;a=\"b\r\n", "extension"},
    {CHUNKED "1;a=\"b\"c\r\n", "extension"},
    {CHUNKED "1;a=\"b\\\"\r\n", "extension"},
    {CHUNKED "1;\"a\"\r\n", "extension"},
    {CHUNKED "1;a=\"\1\"\r\n", "extension"},
    {CHUNKED "1;\x80\r\n", "extension"},
    {CHUNKED "\r\n", "hexadecimal"},
    {CHUNKED "10000000000000001\r\n", "hexadecimal"},
    {CHUNKED "ffffffffffffffff\r\n", "too large"},
    {CHUNKED "1\nx\r\n", "LF without CR"},
    {CHUNKED "1\r\nxy\r\n", "longer than its size"},
    {CHUNKED "0\r\nContent-Length: 1\r\n\r\n", "trailer"},
    {"HTTP/1.1 20 OK\r\n\r\n", "three digits"},
    {"HTTP/1.1 099 OK\r\n\r\n", "three digits"},
    {"HTTP/1.1 200 O\rK\r\n\r\n", "control"},
    {"HTTP/1.1 101 Switching\r\n\r\n", "unasked"},
    {"HTTP/1.1 200 OK\r\nA: 1\r\n\r\r\nB: 2\r\n\r\n", "starts with CR"},
    {"HTTP/1.1 200 OK\r\nContent-Length: 1, 2\r\n\r\n", "more than one"},
    {"HTTP/1.1 200 OK\r\nContent-Length:\r\n 1\r\n\r\n", "is malformed"},
    {"HTTP/1.1 200 OK\r\n\vTransfer-Encoding: chunked\r\n\r\n", "is malformed"},
    {"HTTP/3 200 OK\r\n\r\n", "does not start"},
};

static bool is_response(const struct sample *sample)
{
    return span_starts_with(span_of(sample->bytes), SPAN("HTTP/"));
}

static char *parse_sample(const struct sample *sample)
{
    return parse_all(span_of(sample->bytes), is_response(sample), NULL, 0);
}

TEST(good_messages_give_their_parts)
{
    for (size_t i = 0; i < COUNT_OF(good); i++) {
        AUTO_FREE char *parts = parse_sample(&good[i]);
        assert_string_equal(parts, good[i].parts);
    }
}

TEST(doubtful_messages_fail_with_their_cause)
{
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        AUTO_FREE char *parts = parse_sample(&bad[i]);
        const char *error = strstr(parts, is_response(&bad[i]) ? "<upstream_failed" : "<bad_req");
        if (!error || !strstr(error, bad[i].parts) || strstr(parts, "<end>"))
            fail_msg("sample %zu gave %s", i, parts);
    }
}

TEST(a_head_may_fill_the_limit_and_no_more)
{
    for (int extra = 0; extra <= 1; extra++) {
        int room = HEAD_LIMIT - (int)strlen(POST "A: \r\n\r\n") + extra;
        AUTO_FREE char *bytes = mem_format(POST "A: %0*d\r\n\r\n", room, 0);
        AUTO_FREE char *parts = parse_all(span_of(bytes), false, NULL, 0);
        assert_int_equal(strstr(parts, "<too_large") != NULL, extra);
    }
}

TEST(fields_and_chunk_lines_are_bounded)
{
    AUTO_BUF struct buf many = {0};
    buf_add_text(&many, POST);
    for (int i = 0; i < HEAD_FIELDS_MAX; i++)
        buf_add_text(&many, "a:\r\n");
    buf_add_text(&many, "\r\n");
    struct span input = buf_span(&many);
    struct http1_parser parser = {.head_limit = MIB};
    assert_int_equal(http1_parse(&parser, &input, false).refusal, REFUSAL_HEAD_TOO_LARGE);

    AUTO_FREE char *bytes = mem_format(CHUNKED "1;%05000d\r\n", 0);
    AUTO_FREE char *parts = parse_all(span_of(bytes), false, NULL, 0);
    assert_non_null(strstr(parts, "size line is too long"));
}

static void mutate(struct buf *out, struct span bytes, uint64_t *seed)
{
    static const char *const noise[] = {"\r", "\n", "\r\n", " ",        ":",
                                        "0",  "f",  ";",    "\r\n\r\n", ""};
    for (size_t edits = pick(seed, 3); edits; edits--) {
        buf_add(out, span_take(&bytes, pick(seed, bytes.len + 1)));
        buf_add_text(out, PICK_FROM(seed, noise));
        if (pick(seed, 20) == 0)
            buf_printf(out, "%0*d", (int)pick(seed, HEAD_LIMIT), 0);
        span_take(&bytes, pick(seed, 2));
    }
    buf_add(out, bytes);
}

TEST(the_result_does_not_depend_on_how_bytes_are_split)
{
    uint64_t seed = 1;
    for (int round = 0; round < 20000; round++) {
        const struct sample *sample =
            pick(&seed, 3) ? &PICK_FROM(&seed, good) : &PICK_FROM(&seed, bad);
        AUTO_BUF struct buf bytes = {0};
        mutate(&bytes, span_of(sample->bytes), &seed);

        AUTO_FREE char *whole = parse_all(buf_span(&bytes), is_response(sample), NULL, 0);
        AUTO_FREE char *split =
            parse_all(buf_span(&bytes), is_response(sample), &seed, round % 2 ? 1 : 24);
        assert_string_equal(split, whole);
    }
}

TEST(what_is_encoded_parses_back)
{
    AUTO(head_free_at) struct head *head = head_new();
    AUTO(head_free_at) struct head *trailers = head_new();
    AUTO_BUF struct buf wire = {0};
    head->method = SPAN("PUT");
    head->target = SPAN("/x?y");
    head->authority = SPAN("a:8");
    head_add(trailers, SPAN("Sum"), SPAN("1"));

    http1_encode_head(&wire, head, HTTP1_BY_CHUNKS, "close");
    http1_encode_data(&wire, SPAN(""), HTTP1_BY_CHUNKS);
    http1_encode_data(&wire, SPAN("seventeen letters"), HTTP1_BY_CHUNKS);
    http1_encode_end(&wire, trailers, HTTP1_BY_CHUNKS);
    AUTO_FREE char *parts = parse_all(buf_span(&wire), false, NULL, 0);
    assert_string_equal(parts, "<PUT ||/x?y>[Host=a:8]seventeen letters[Sum=1]<end>");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(good_messages_give_their_parts),
        cmocka_unit_test(doubtful_messages_fail_with_their_cause),
        cmocka_unit_test(a_head_may_fill_the_limit_and_no_more),
        cmocka_unit_test(fields_and_chunk_lines_are_bounded),
        cmocka_unit_test(the_result_does_not_depend_on_how_bytes_are_split),
        cmocka_unit_test(what_is_encoded_parses_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
