#include <nghttp2/nghttp2.h>
#include <sys/socket.h>

#include "common/encode.h"
#include "common/file.h"
#include "proxy/codec/http1_parse.h"
#include "proxy/upstream/dial.h"
#include "tests/fuzz/exchange/parts.h"
#include "tests/fuzz/oracle.h"

#define UPSTREAMS_MAX 8
#define FRAME_HEADER_SIZE 9

struct dial {
    struct task *owner;
    struct route route;
};

static struct upstream {
    int fd;
    struct route route;
    struct buf heard;
} upstreams[UPSTREAMS_MAX];
static size_t count;
static bool is_open, prefers_http2, checks_places;

STAND_IN(dial_start);
STAND_IN(dial_collect);
STAND_IN(dial_free);

struct dial *__wrap_dial_start(struct dialer *dialer, const struct route *route,
                               const struct head *connect, struct task *owner)
{
    (void)dialer, (void)connect;
    /* With no TLS there is no ALPN, and the pool goes by the route. */
    if (route->protocol == PROTOCOL_ANY && prefers_http2)
        ((struct route *)route)->protocol = PROTOCOL_HTTP2;
    struct dial *dial = NEW(struct dial);
    *dial = (struct dial){owner, *route};
    task_wake(owner);
    return dial;
}

bool __wrap_dial_collect(struct dial *dial, struct transport **transport, struct failure *failure)
{
    int ends[2];
    if (!is_open || count == UPSTREAMS_MAX) {
        failure_set(failure, REFUSAL_UPSTREAM_FAILED, "nobody listens");
        return true;
    }
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    upstreams[count++] = (struct upstream){ends[0], dial->route};
    *transport = transport_new(ends[1], dial->owner);
    return true;
}

void __wrap_dial_free(struct dial *dial)
{
    mem_free(dial);
}

void upstreams_open(bool prefer_http2)
{
    is_open = true;
    prefers_http2 = prefer_http2;
}

int upstreams_socket(size_t age)
{
    return age < count ? upstreams[count - 1 - age].fd : -1;
}

void upstreams_close(size_t age)
{
    if (age < count)
        file_close(&upstreams[count - 1 - age].fd);
}

bool upstreams_listen(void)
{
    bool has_received = false;
    for (size_t i = 0; i < count; i++)
        has_received |= drain_socket(upstreams[i].fd, &upstreams[i].heard);
    return has_received;
}

static void check_place(const struct upstream *upstream, enum place_kind kind, struct span name,
                        struct span text)
{
    if (checks_places)
        oracle_check_place(span_of(upstream->route.host.name), kind, name, text);
}

static void check_no_place(const struct upstream *upstream, struct span text)
{
    check_place(upstream, PLACE_HEADER, SPAN(""), text);
}

static void check_fields(const struct upstream *upstream, const struct head *head)
{
    for (size_t i = 0; i < head->field_count; i++) {
        check_no_place(upstream, head->fields[i].name);
        check_place(upstream, PLACE_HEADER, head->fields[i].name, head->fields[i].value);
    }
}

static void check_request(const struct upstream *upstream, const struct head *head)
{
    struct span query = head->target;
    struct span path = span_take_until(&query, '?');

    CHECK(oracle_has_leased(span_of(upstream->route.host.name), head->method, path));
    check_no_place(upstream, path);
    check_fields(upstream, head);
    while (query.len) {
        size_t end = MIN(span_find(query, '&'), span_find(query, ';'));
        struct span value = span_take(&query, end);
        AUTO_BUF struct buf name = {0};
        span_take(&query, 1);
        percent_decode(&name, span_take_until(&value, '='));
        check_no_place(upstream, buf_span(&name));
        check_place(upstream, PLACE_QUERY, buf_span(&name), value);
    }
}

static void check_http1(const struct upstream *upstream)
{
    struct span heard = buf_span(&upstream->heard);
    const struct http1_parser fresh = {.head_limit = MIB};
    struct http1_parser parser = fresh;
    for (;;) {
        struct part part = http1_parse(&parser, &heard, false);
        AUTO(head_free_at) struct head *head = part.head;
        /* What the proxy adds may take a request past the most fields that it reads itself. */
        CHECK(part.kind != PART_ERROR || part.refusal == REFUSAL_HEAD_TOO_LARGE);
        if (part.kind == PART_NONE || part.kind == PART_ERROR)
            return;
        if (part.kind == PART_HEAD)
            check_request(upstream, head);
        for (size_t i = 0; part.kind == PART_END && head && i < head->field_count; i++)
            check_no_place(upstream, head->fields[i].value);
        check_no_place(upstream, part.data);
        if (part.kind == PART_END)
            parser = fresh;
    }
}

static void check_header_block(const struct upstream *upstream, nghttp2_hd_inflater *inflater,
                               struct span block)
{
    AUTO(head_free_at) struct head *head = head_new();
    for (int flags = 0; !(flags & NGHTTP2_HD_INFLATE_FINAL);) {
        nghttp2_nv field;
        ssize_t used = nghttp2_hd_inflate_hd2(inflater, &field, &flags, (const uint8_t *)block.ptr,
                                              block.len, 1);
        CHECK(used >= 0);
        span_take(&block, (size_t)used);
        if (!(flags & NGHTTP2_HD_INFLATE_EMIT))
            continue;
        struct span name = head_copy_bytes(head, span_make(field.name, field.namelen));
        struct span value = head_copy_bytes(head, span_make(field.value, field.valuelen));
        if (span_equal(name, SPAN(":method")))
            head->method = value;
        else if (span_equal(name, SPAN(":path")))
            head->target = value;
        else
            head_add(head, name, value);
    }
    nghttp2_hd_inflate_end_headers(inflater);
    if (head->method.len)
        check_request(upstream, head);
    for (size_t i = 0; !head->method.len && i < head->field_count; i++)
        check_no_place(upstream, head->fields[i].value);
}

/* The proxy sends neither padding nor priorities. */
static void check_http2(const struct upstream *upstream)
{
    struct span heard = span_skip(buf_span(&upstream->heard), NGHTTP2_CLIENT_MAGIC_LEN);
    AUTO_BUF struct buf block = {0};
    nghttp2_hd_inflater *inflater;

    CHECK(nghttp2_hd_inflate_new(&inflater) == 0);
    /* The input may have announced any size. */
    CHECK(nghttp2_hd_inflate_change_table_size(inflater, UINT32_MAX) == 0);
    while (heard.len >= FRAME_HEADER_SIZE) {
        const unsigned char *header = (const void *)span_take(&heard, FRAME_HEADER_SIZE).ptr;
        size_t length = (size_t)(header[0] << 16 | header[1] << 8 | header[2]);
        if (length > heard.len)
            break;
        struct span payload = span_take(&heard, length);
        if (header[3] == NGHTTP2_DATA)
            check_no_place(upstream, payload);
        if (header[3] != NGHTTP2_HEADERS && header[3] != NGHTTP2_CONTINUATION)
            continue;
        buf_add(&block, payload);
        if (header[4] & NGHTTP2_FLAG_END_HEADERS) {
            check_header_block(upstream, inflater, buf_span(&block));
            buf_clear(&block);
        }
    }
    nghttp2_hd_inflate_del(inflater);
}

void upstreams_check(bool client_knows_secret)
{
    checks_places = !client_knows_secret;
    for (size_t i = 0; i < count; i++) {
        enum protocol protocol = upstreams[i].route.protocol;
        if (protocol == PROTOCOL_HTTP1 || protocol == PROTOCOL_ANY)
            check_http1(&upstreams[i]);
        else if (protocol == PROTOCOL_HTTP2)
            check_http2(&upstreams[i]);
        else
            check_no_place(&upstreams[i], buf_span(&upstreams[i].heard));
        file_close(&upstreams[i].fd);
        buf_free(&upstreams[i].heard);
    }
    count = 0;
    is_open = false;
}
