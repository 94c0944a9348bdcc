#include "proxy/inspect/mcp/sse.h"

size_t sse_scan(struct sse_scanner *scanner, struct span bytes)
{
    while (scanner->scanned < bytes.len) {
        char c = bytes.ptr[scanner->scanned++];
        bool is_second_half = c == '\n' && scanner->is_after_cr;
        /* The LF of a CRLF that came late is a piece of its own, so no event waits for it. */
        bool ends_piece =
            is_second_half ? scanner->scanned == 1
                           : ascii_is_line_end(c) && (!scanner->is_in_line || bytes.ptr[0] == ':');
        scanner->is_after_cr = c == '\r';
        scanner->is_in_line = ascii_is_not_line_end(c);
        if (ends_piece) {
            size_t length = scanner->scanned;
            scanner->scanned = 0;
            return length;
        }
    }
    return 0;
}

/* Takes a line, and says whether it is this field. If so, `*line` is only the value. */
static bool take_field(struct span *event, struct span name, struct span *line)
{
    struct span value = *line = span_take_while(event, ascii_is_not_line_end);
    span_take_while(event, ascii_is_line_end);
    span_take_prefix(&value, SPAN("\ufeff"));
    if (!span_equal(span_take_until(&value, ':'), name))
        return false;
    span_take_prefix(&value, SPAN(" "));
    *line = value;
    return true;
}

struct span sse_event_type(struct span event)
{
    struct span type = {0};
    for (struct span line; event.len;) {
        if (take_field(&event, SPAN("event"), &line))
            type = line;
    }
    return type;
}

void sse_add_message(struct buf *out, struct span json)
{
    buf_add_text(out, "event: message\ndata: ");
    /* In JSON a line can end only between tokens. */
    while (json.len) {
        buf_add(out, span_take_while(&json, ascii_is_not_line_end));
        span_take_while(&json, ascii_is_line_end);
    }
    buf_add_text(out, "\n\n");
}

void sse_add_data(struct buf *out, struct span event)
{
    const char *between = "";
    for (struct span line; event.len;) {
        if (!take_field(&event, SPAN("data"), &line))
            continue;
        buf_add_text(out, between);
        buf_add(out, line);
        between = "\n";
    }
}

void sse_add_changed(struct buf *out, struct span event, struct span data)
{
    /* The event keeps its last byte, which may be the first half of a CRLF. */
    struct span last = span_skip(event, event.len - 1);
    for (struct span line; event.len;) {
        if (take_field(&event, SPAN("data"), &line))
            continue;
        buf_add(out, line);
        buf_add_byte(out, '\n');
    }
    while (data.len) {
        buf_add_text(out, "data: ");
        buf_add(out, span_take_until(&data, '\n'));
        buf_add_byte(out, '\n');
    }
    if (span_all(last, ascii_is_line_end))
        buf_add(out, last);
}
