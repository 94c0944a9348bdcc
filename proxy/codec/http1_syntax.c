#include "proxy/codec/http1_syntax.h"

#include "common/encode.h"
#include "common/error.h"

/* The parser has seen that every line ends in LF, which in a request follows a CR. */
static struct span take_line(struct span *block)
{
    struct span line = span_take_until(block, '\n');
    return span_head(line, line.len - span_ends_with(line, SPAN("\r")));
}

static bool read_version(struct span text, bool *is_version_1_0)
{
    *is_version_1_0 = span_equal(text, SPAN("HTTP/1.0"));
    return *is_version_1_0 || span_equal(text, SPAN("HTTP/1.1"));
}

static bool is_target_char(char c)
{
    return !ascii_is_control(c) && c != ' ';
}

static bool is_authority_char(char c)
{
    return c != '/' && c != '?';
}

/* RFC 9112 3.2. */
static const char *read_target(struct head *head, struct span target)
{
    if (head_is_method(head, "CONNECT")) {
        head->authority = target;
        return NULL;
    }
    if (span_starts_with(target, SPAN("/"))) {
        head->target = target;
        return NULL;
    }
    head->scheme = span_take_while(&target, ascii_is_letter);
    if (head->scheme.len == 0 || !span_take_prefix(&target, SPAN("://")))
        return "the request's target is neither a path nor a URL";
    head->authority = span_take_while(&target, is_authority_char);
    if (head->authority.len == 0)
        return "the request's URL has no host";
    if (span_starts_with(target, SPAN("/"))) {
        head->target = target;
    } else {
        AUTO_FREE char *rooted = mem_format("/%.*s", SPAN_ARGS(target));
        head->target = head_copy_bytes(head, span_of(rooted));
    }
    return NULL;
}

/* RFC 9112 3. */
const char *http1_take_request_line(struct head *head, bool *is_version_1_0, struct span *block)
{
    struct span line = take_line(block);
    head->method = span_take_while(&line, ascii_is_tchar);
    if (head->method.len == 0 || !span_take_prefix(&line, SPAN(" ")))
        return "the request line does not start with a method and one space";
    struct span target = span_take_while(&line, is_target_char);
    if (target.len == 0 || !span_take_prefix(&line, SPAN(" ")))
        return "the request's target is empty or holds a control character";
    if (!read_version(line, is_version_1_0))
        return "the request line does not end in HTTP/1.1 or HTTP/1.0";
    return read_target(head, target);
}

/* RFC 9110 5.5: a control character must not become syntax for the next reader. */
static void add_without_controls(struct buf *out, struct span text)
{
    while (text.len) {
        buf_add(out, span_take_while(&text, head_is_value_char));
        if (span_take(&text, 1).len)
            buf_add_byte(out, ' ');
    }
}

/* RFC 9112 4 lets a recipient split this line at any white space. */
const char *http1_take_status_line(struct head *head, bool *is_version_1_0, struct span *block)
{
    struct span line = take_line(block);
    struct span version = span_take_while(&line, is_target_char);
    /* Scripts that replay what `curl -i` has printed write this. */
    if (!read_version(version, is_version_1_0) && !span_equal(version, SPAN("HTTP/2")))
        return "the status line does not start with HTTP/1.1 or HTTP/1.0";
    span_take_while(&line, ascii_is_blank);
    struct span digits = span_take_while(&line, ascii_is_digit);
    uint64_t status;
    if (digits.len != 3 || !span_to_number(digits, 999, &status) || status < 100)
        return "the status is not a number of three digits";
    if (span_contains(line, '\r') || span_contains(line, '\0'))
        return "the status line holds a control character";
    head->status = (unsigned)status;
    head->reason = span_trim(line);
    if (!span_all(line, head_is_value_char)) {
        AUTO_BUF struct buf reason = {0};
        add_without_controls(&reason, line);
        head->reason = head_copy_bytes(head, span_trim(buf_span(&reason)));
    }
    return NULL;
}

/* RFC 9112 5. */
static const char *read_field(struct head *head, struct span line)
{
    if (ascii_is_blank(line.ptr[0]))
        return "a header line is folded";
    struct span name = span_take_while(&line, ascii_is_tchar);
    if (name.len == 0 || !span_take_prefix(&line, SPAN(":")))
        return "a header's name is not followed at once by a colon";
    if (!span_all(line, head_is_value_char))
        return "a header's value holds a control character";
    head_add(head, name, span_trim(line));
    return NULL;
}

static bool is_not_tchar(char c)
{
    return !ascii_is_tchar(c);
}

/* Whether some parser could find a header that frames the body on one of these lines. */
static bool may_frame_body(struct span lines)
{
    while (lines.len) {
        struct span line = span_take_until(&lines, '\n');
        while (line.len) {
            struct span rest = span_take_until(&line, '\r');
            span_take_while(&rest, is_not_tchar);
            struct span name = span_take_while(&rest, ascii_is_tchar);
            if (span_contains(rest, ':') && (span_equal_nocase(name, SPAN("content-length")) ||
                                             span_equal_nocase(name, SPAN("transfer-encoding"))))
                return true;
        }
    }
    return false;
}

/* One field of a response that is not well formed: its line, and those that continue it. */
static const char *repair_field(struct head *head, struct span lines)
{
    if (span_contains(lines, '\0'))
        return "a header holds a NUL";

    /* RFC 9112 5.2. */
    AUTO_BUF struct buf joined = {0};
    for (struct span rest = lines; rest.len;) {
        struct span line = span_trim(take_line(&rest));
        add_without_controls(&joined, line);
        buf_add_text(&joined, line.len ? " " : "");
    }
    struct span value = buf_span(&joined);
    if (may_frame_body(lines) || may_frame_body(value))
        return "a Content-Length or Transfer-Encoding header is malformed";
    if (!span_contains(value, ':'))
        return "a header line has no colon";
    /* RFC 9112 5.1. A name that is still no token has no form that every client could read. */
    struct span name = span_trim(span_take_until(&value, ':'));
    if (name.len && span_all(name, ascii_is_tchar)) {
        name = head_copy_bytes(head, name);
        head_add(head, name, head_copy_bytes(head, span_trim(value)));
    }
    return NULL;
}

const char *http1_read_fields(struct head *head, struct span block, bool is_response)
{
    const char *why = NULL;
    while (!why && head->field_count <= HEAD_FIELDS_MAX) {
        struct span from_here = block;
        struct span line = take_line(&block);
        if (line.len == 0)
            break;
        bool is_folded = false;
        for (; is_response && block.len && ascii_is_blank(block.ptr[0]); is_folded = true)
            take_line(&block);

        why = is_folded ? NULL : read_field(head, line);
        if (is_response && (is_folded || why))
            why = repair_field(head, span_head(from_here, from_here.len - block.len));
    }
    return why;
}

/* RFC 9110 5.6.4, from after the opening quote. */
static bool take_quoted(struct span *text)
{
    while (text->len && text->ptr[0] != '"')
        span_take(text, text->ptr[0] == '\\' ? 2 : 1);
    return span_take_prefix(text, SPAN("\""));
}

/* White space may stand on both sides of ';' and '=', and nowhere else. */
static bool take_separator(struct span *text, struct span separator)
{
    struct span rest = *text;
    span_take_while(&rest, ascii_is_blank);
    REQUIRE(span_take_prefix(&rest, separator));
    span_take_while(&rest, ascii_is_blank);
    *text = rest;
    return true;
}

/* RFC 9112 7.1.1. */
static bool are_extensions(struct span text)
{
    while (text.len) {
        REQUIRE(take_separator(&text, SPAN(";")) && span_take_while(&text, ascii_is_tchar).len);
        if (take_separator(&text, SPAN("=")))
            REQUIRE(span_take_prefix(&text, SPAN("\""))
                        ? take_quoted(&text)
                        : span_take_while(&text, ascii_is_tchar).len);
    }
    return true;
}

/* A parser that reads a quoted string to its end would find the chunk's data somewhere else. */
static bool closes_its_quotes(struct span text)
{
    while (span_contains(text, '"')) {
        span_take_until(&text, '"');
        REQUIRE(take_quoted(&text));
    }
    return true;
}

/* RFC 9112 7.1. */
const char *http1_read_chunk_size(uint64_t *size, struct span line, bool is_response)
{
    bool ends_in_crlf = span_ends_with(line, SPAN("\r\n"));
    struct span rest = take_line(&line);
    struct span digits = span_take_while(&rest, hex_is_digit);
    if (is_response)
        rest = span_trim(rest);
    if (digits.len == 0 || digits.len > 16 ||
        (rest.len && !span_starts_with(span_trim(rest), SPAN(";"))))
        return "a chunk's size is not a plain hexadecimal number";
    /* Some parsers take a bare LF for a part of the extension. */
    if (rest.len && !(ends_in_crlf && span_all(rest, head_is_value_char) &&
                      (is_response ? closes_its_quotes(rest) : are_extensions(rest))))
        return "a chunk's extension is malformed";

    *size = 0;
    for (size_t i = 0; i < digits.len; i++)
        *size = *size * 16 + (uint64_t)hex_value(digits.ptr[i]);
    return *size > INT64_MAX ? "a chunk's size is too large" : NULL;
}
