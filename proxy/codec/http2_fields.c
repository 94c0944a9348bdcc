/* Heads to and from HTTP/2's fields. nghttp2 has checked their syntax and order (RFC 9113 8). */
#include "proxy/codec/http2_stream.h"

/* Four pseudo-headers, content-length and te. */
#define OWN_FIELDS_MAX 6
#define NUMBERS_SIZE 32

static bool read_pseudo_field(struct head *head, struct span name, struct span value)
{
    const struct {
        struct span name, *value;
    } known[] = {
        {SPAN(":method"), &head->method},
        {SPAN(":scheme"), &head->scheme},
        {SPAN(":authority"), &head->authority},
        {SPAN(":path"), &head->target},
    };
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        if (span_equal(name, known[i].name)) {
            *known[i].value = head_copy_bytes(head, value);
            return true;
        }
    }
    uint64_t status;
    if (!span_equal(name, SPAN(":status")) || !span_to_number(value, 999, &status) || status < 100)
        return false;
    head->status = (unsigned)status;
    return true;
}

bool http2_read_field(struct head *head, struct span name, struct span value)
{
    uint64_t length;

    /* A byte that HTTP/2 allows must not become syntax when the message goes on in HTTP/1.1. */
    if (!span_all(value, head_is_value_char))
        return false;
    if (span_starts_with(name, SPAN(":")))
        return read_pseudo_field(head, name, value);
    if (name.len == 0 || !span_all(name, ascii_is_tchar))
        return false;

    if (!head_is_hop_field(name)) {
        name = head_copy_bytes(head, name);
        head_add(head, name, head_copy_bytes(head, span_trim(value)));
    } else if (span_equal(name, SPAN("te"))) {
        head->accepts_trailers = true;
    } else if (span_equal(name, SPAN("content-length"))) {
        if (!span_to_number(value, INT64_MAX, &length))
            return false;
        head->length = (int64_t)length;
    }
    return true;
}

void http2_join_cookies(struct head *head)
{
    if (head_count(head, SPAN("cookie")) < 2)
        return;
    AUTO_BUF struct buf joined = {0};
    for (size_t i = 0; i < head->field_count; i++) {
        if (!span_equal(head->fields[i].name, SPAN("cookie")))
            continue;
        buf_add_text(&joined, buf_len(&joined) ? "; " : "");
        buf_add(&joined, head->fields[i].value);
    }
    head_remove(head, SPAN("cookie"));
    head_add(head, SPAN("cookie"), head_copy_bytes(head, buf_span(&joined)));
}

/* nghttp2 copies both, and lowers the name's case. P1: no secret enters the HPACK table. */
static void add(struct http2_fields *list, struct span name, struct span value, bool is_secret)
{
    list->fields[list->count++] = (nghttp2_nv){
        (uint8_t *)name.ptr,
        (uint8_t *)value.ptr,
        name.len,
        value.len,
        is_secret ? NGHTTP2_NV_FLAG_NO_INDEX : NGHTTP2_NV_FLAG_NONE,
    };
}

static void add_number(struct http2_fields *list, struct span name, uint64_t number)
{
    size_t before = buf_len(&list->numbers);
    buf_add_number(&list->numbers, number);
    add(list, name, span_skip(buf_span(&list->numbers), before), false);
}

void http2_list_fields(struct http2_fields *list, const struct head *head)
{
    *list =
        (struct http2_fields){mem_array(head->field_count + OWN_FIELDS_MAX, sizeof(nghttp2_nv))};
    /* Room is made first, so that one number cannot move another. */
    buf_reserve(&list->numbers, NUMBERS_SIZE);

    if (head->status) {
        add_number(list, SPAN(":status"), head->status);
    } else if (head->method.len) {
        add(list, SPAN(":method"), head->method, false);
        add(list, SPAN(":scheme"), head->scheme, false);
        add(list, SPAN(":authority"), head->authority, false);
        add(list, SPAN(":path"), head->target, head->target_is_secret);
        if (head->accepts_trailers)
            add(list, SPAN("te"), SPAN("trailers"), false);
    }
    for (size_t i = 0; i < head->field_count; i++)
        add(list, head->fields[i].name, head->fields[i].value, head->fields[i].is_secret);
    if (head->length != HEAD_NO_LENGTH && (head->status || head->method.len))
        add_number(list, SPAN("content-length"), (uint64_t)head->length);
}

void http2_free_fields(struct http2_fields *list)
{
    mem_free(list->fields);
    buf_free(&list->numbers);
}
