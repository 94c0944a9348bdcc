/*
 * The name in a TLS ClientHello. Once there is a result, more bytes do not change it, and a hello
 * means the same however it is spread over records.
 *
 * Input: a byte for the cuts, and a connection's first bytes.
 */
#include "proxy/codec/client_hello.h"

#include "tests/fuzz/fuzz.h"

#define RECORD_START "\x16\x03\x01"

struct outcome {
    enum hello result;
    struct host host;
};

static struct outcome read_exactly(struct span bytes)
{
    AUTO_EXACT struct span copy = exact_copy(bytes);
    struct outcome outcome = {0};
    outcome.result = hello_read(copy, &outcome.host);
    return outcome;
}

static void check_agree(struct outcome a, struct outcome b)
{
    CHECK(a.result == b.result);
    CHECK(a.result != HELLO_NAMED || strcmp(a.host.name, b.host.name) == 0);
}

static void check_beginnings(struct span bytes, struct cutter cutter)
{
    struct outcome whole = read_exactly(bytes);
    for (struct span rest = bytes; rest.len; cutter_take(&cutter, &rest)) {
        struct outcome early = read_exactly(span_head(bytes, bytes.len - rest.len));
        if (early.result != HELLO_INCOMPLETE) {
            check_agree(early, whole);
            return;
        }
    }
}

static struct outcome read_in_records(struct span handshake, struct cutter cutter)
{
    AUTO_BUF struct buf records = {0};
    while (handshake.len) {
        struct span record = cutter_take(&cutter, &handshake);
        buf_add(&records, SPAN(RECORD_START));
        buf_add_byte(&records, (char)(record.len >> 8));
        buf_add_byte(&records, (char)record.len);
        buf_add(&records, record);
    }
    return read_exactly(buf_span(&records));
}

void fuzz(struct span input)
{
    struct cutter cutter = cutter_of(take_byte(&input));
    check_beginnings(input, cutter);

    /* Records of one byte take six, and must stay within the limit. */
    struct span handshake = span_head(span_skip(input, 5), HELLO_MAX / 6);
    check_agree(read_in_records(handshake, (struct cutter){0}), read_in_records(handshake, cutter));
}
