#include "proxy/codec/http1_encode.h"

#include "common/encode.h"

#define CRLF SPAN("\r\n")

static void add_field(struct buf *out, struct span name, struct span value)
{
    buf_add(out, name);
    buf_add(out, SPAN(": "));
    buf_add(out, value);
    buf_add(out, CRLF);
}

static void add_fields(struct buf *out, const struct head *head)
{
    for (size_t i = 0; i < head->field_count; i++)
        add_field(out, head->fields[i].name, head->fields[i].value);
}

static void add_request_line(struct buf *out, const struct head *head)
{
    buf_add(out, head->method);
    buf_add_byte(out, ' ');
    if (head->uses_absolute_url)
        buf_printf(out, "%.*s://%.*s", SPAN_ARGS(head->scheme), SPAN_ARGS(head->authority));
    buf_add(out, head->target);
    buf_add(out, SPAN(" HTTP/1.1\r\n"));
    add_field(out, SPAN("Host"), head->authority);
}

static void add_status_line(struct buf *out, const struct head *head)
{
    buf_add(out, SPAN("HTTP/1.1 "));
    buf_add_number(out, head->status);
    buf_add_byte(out, ' ');
    buf_add(out, head->reason);
    buf_add(out, CRLF);
}

void http1_encode_head(struct buf *out, const struct head *head, enum http1_framing framing,
                       const char *connection)
{
    if (head->status)
        add_status_line(out, head);
    else
        add_request_line(out, head);
    add_fields(out, head);

    if (framing == HTTP1_BY_CHUNKS) {
        add_field(out, SPAN("Transfer-Encoding"), SPAN("chunked"));
    } else if (head->length != HEAD_NO_LENGTH || framing == HTTP1_BY_LENGTH) {
        buf_add(out, SPAN("Content-Length: "));
        buf_add_number(out, (uint64_t)MAX(head->length, 0));
        buf_add(out, CRLF);
    }
    if (head->upgrade.len)
        add_field(out, SPAN("Upgrade"), head->upgrade);
    if (connection)
        add_field(out, SPAN("Connection"), span_of(connection));
    buf_add(out, CRLF);
}

static void add_chunk_size(struct buf *out, size_t size)
{
    char digits[2 * sizeof size];
    size_t first = sizeof digits;
    for (; size; size /= 16)
        digits[--first] = hex_digit((unsigned)size);
    buf_add(out, span_make(digits + first, sizeof digits - first));
    buf_add(out, CRLF);
}

void http1_encode_data(struct buf *out, struct span data, enum http1_framing framing)
{
    /* An empty chunk would end the body. */
    if (data.len == 0 || framing == HTTP1_NO_BODY)
        return;
    if (framing == HTTP1_BY_CHUNKS)
        add_chunk_size(out, data.len);
    buf_add(out, data);
    if (framing == HTTP1_BY_CHUNKS)
        buf_add(out, CRLF);
}

void http1_encode_end(struct buf *out, const struct head *trailers, enum http1_framing framing)
{
    if (framing != HTTP1_BY_CHUNKS)
        return;
    buf_add(out, SPAN("0\r\n"));
    if (trailers)
        add_fields(out, trailers);
    buf_add(out, CRLF);
}
