#include "proxy/listen/stub_dns.h"

/* RFC 1035 4.1. */
#define HEADER_SIZE 12
#define FLAG_RESPONSE 0x80
#define MASK_OPCODE 0x78
#define FLAG_AUTHORITATIVE 0x04
#define FLAG_WANTS_RECURSION 0x01
#define FLAG_HAS_RECURSION 0x80
#define LABEL_MAX 63
#define TYPE_A_CLASS_IN "\0\1\0\1"
/* A pointer to the question's name, the type and class, 60 seconds to live, and 4 bytes. */
#define ANSWER_START "\xc0\x0c" TYPE_A_CLASS_IN "\0\0\0\x3c\0\4"

enum dns_code {
    CODE_NO_ERROR = 0,
    CODE_MALFORMED = 1,
    CODE_NO_NAME = 3,
    CODE_NOT_IMPLEMENTED = 4
};

static bool take_name(struct span *cursor, struct buf *name)
{
    while (cursor->len) {
        size_t len = (unsigned char)*span_take(cursor, 1).ptr;
        if (len == 0)
            return true;
        struct span label = span_take(cursor, len);
        REQUIRE(len <= LABEL_MAX && label.len == len && !span_contains(label, '.'));
        buf_add(name, label);
        buf_add_byte(name, '.');
    }
    return false;
}

static bool find_address(struct span name, dns_finder *find, const void *context,
                         struct address *address)
{
    struct host host;
    struct error err;
    REQUIRE(host_parse(&host, name, &err) && !host.is_address);
    if (host_is_localhost(&host))
        return address_parse(address, SPAN("127.0.0.1"));
    return find(context, &host, address);
}

static void add_header(struct buf *out, struct span asked, enum dns_code code, bool has_question,
                       bool has_answer)
{
    unsigned kept = (unsigned char)asked.ptr[2] & (MASK_OPCODE | FLAG_WANTS_RECURSION);
    unsigned char header[HEADER_SIZE] = {
        [2] = (unsigned char)(FLAG_RESPONSE | FLAG_AUTHORITATIVE | kept),
        [3] = (unsigned char)(FLAG_HAS_RECURSION | code),
        [5] = has_question,
        [7] = has_answer,
    };
    memcpy(header, asked.ptr, 2);
    buf_add(out, span_make(header, sizeof header));
}

void dns_answer(struct buf *out, struct span query, dns_finder *find, const void *context)
{
    struct span header = span_take(&query, HEADER_SIZE);
    if (header.len < HEADER_SIZE || header.ptr[2] & FLAG_RESPONSE)
        return;
    if (header.ptr[2] & MASK_OPCODE) {
        add_header(out, header, CODE_NOT_IMPLEMENTED, false, false);
        return;
    }
    AUTO_BUF struct buf name = {0};
    struct span rest = query;
    if (header.ptr[4] != 0 || header.ptr[5] != 1 || !take_name(&rest, &name) || rest.len < 4) {
        add_header(out, header, CODE_MALFORMED, false, false);
        return;
    }
    struct address address;
    bool wants_address = span_equal(span_take(&rest, 4), SPAN(TYPE_A_CLASS_IN));
    bool exists = find_address(buf_span(&name), find, context, &address);

    add_header(out, header, exists ? CODE_NO_ERROR : CODE_NO_NAME, true, exists && wants_address);
    buf_add(out, span_head(query, query.len - rest.len));
    if (exists && wants_address) {
        buf_add(out, SPAN(ANSWER_START));
        buf_add(out, span_make(address.bytes, 4));
    }
}
