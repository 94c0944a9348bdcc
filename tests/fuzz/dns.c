/*
 * The stub resolver. An answer repeats the rpc and its id, gives no address but the finder's
 * or loopback, and is never answered in turn.
 *
 * Input: a datagram.
 */
#include "proxy/listen/stub_dns.h"

#include "tests/fuzz/fuzz.h"

#define HEADER_SIZE 12
#define RECORD_SIZE 16

static bool find(const void *context, const struct host *name, struct address *address)
{
    (void)context;
    struct host again;
    struct error err;
    CHECK(host_parse(&again, span_of(name->name), &err) && !again.is_address);
    CHECK_SAME(span_of(again.name), span_of(name->name));
    return name->name[0] != 'x' && address_parse(address, SPAN("127.1.2.3"));
}

void fuzz(struct span input)
{
    AUTO_EXACT struct span query = exact_copy(span_head(input, DNS_QUERY_MAX));
    AUTO_BUF struct buf out = {0};
    dns_answer(&out, query, find, NULL);
    struct span answer = buf_span(&out);
    bool is_question = query.len >= HEADER_SIZE && !(query.ptr[2] & 0x80);
    CHECK(is_question == (answer.len > 0));
    if (!is_question)
        return;

    size_t records = (size_t)answer.ptr[7];
    CHECK(records <= 1 && answer.len >= HEADER_SIZE + records * RECORD_SIZE);
    CHECK_SAME(span_head(answer, 2), span_head(query, 2));
    struct span rest = span_skip(answer, HEADER_SIZE);
    struct span rpc = span_take(&rest, rest.len - records * RECORD_SIZE);
    CHECK(span_starts_with(span_skip(query, HEADER_SIZE), rpc));
    CHECK(!records || span_ends_with(rest, SPAN("\x7f\1\2\3")) ||
          span_ends_with(rest, SPAN("\x7f\0\0\1")));

    AUTO_BUF struct buf echo = {0};
    dns_answer(&echo, answer, find, NULL);
    CHECK(buf_len(&echo) == 0);
}
