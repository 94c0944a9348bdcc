#include "proxy/codec/http1_parse.h"

#include "common/encode.h"
#include "common/error.h"

#define CHUNK_LINE_MAX (4 * KIB)
#define CONNECTION_OPTIONS_MAX 32

/*
 * The syntax of a complete head, trailer block or chunk size line. Each http1_ function in this
 * section returns NULL, or a literal that says what is wrong. Spans in the head point into `block`,
 * which the head must own. A request must be well formed; a response is repaired unless its framing
 * is in doubt.
 */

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

/* RFC 9112 3. This and http1_take_status_line take their line from `block`. */
static const char *http1_take_request_line(struct head *head, bool *is_version_1_0,
                                           struct span *block)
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
static const char *http1_take_status_line(struct head *head, bool *is_version_1_0,
                                          struct span *block)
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

/* Stops early once the head has more than HEAD_FIELDS_MAX fields. */
static const char *http1_read_fields(struct head *head, struct span block, bool is_response)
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

/* RFC 9112 7.1. `line` has its line ending. Extensions are checked and dropped. */
static const char *http1_read_chunk_size(uint64_t *size, struct span line, bool is_response)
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

/* The parser, which finds those pieces in the input and follows the body's framing. */

static const struct part no_part = {.kind = PART_NONE};

/* The contents of a head's hop-by-hop fields. */
struct hop_fields {
    bool names_coding, is_chunked;
    bool names_websocket;
    struct span needed_upgrade; /* the first protocol that is neither WebSocket nor optional */
    struct span options[CONNECTION_OPTIONS_MAX];
    size_t option_count;
};

static struct part fail_as(struct http1_parser *parser, enum refusal refusal, const char *why)
{
    parser->state = HTTP1_FAILED;
    parser->is_last = true;
    parser->failure = part_error(parser->reads_response ? REFUSAL_UPSTREAM_FAILED : refusal, why);
    return parser->failure;
}

static struct part fail(struct http1_parser *parser, const char *why)
{
    return fail_as(parser, REFUSAL_BAD_REQUEST, why);
}

/*
 * Takes one line, or a block up to its empty line, if all of it is there. Otherwise the result is
 * empty, and the parser may have failed.
 */
static struct span take_lines(struct http1_parser *parser, struct span *input, bool whole_block)
{
    size_t limit = whole_block ? parser->head_limit : CHUNK_LINE_MAX;
    struct span text = span_head(*input, limit);

    for (;;) {
        size_t lf = parser->scanned + span_find(span_skip(text, parser->scanned), '\n');
        if (lf == text.len)
            break;
        /* RFC 9112 2.2 lets a recipient take a bare LF. */
        bool has_cr = lf > 0 && text.ptr[lf - 1] == '\r';
        if (!has_cr && !parser->reads_response) {
            fail(parser, "a line ends in LF without CR");
            return SPAN("");
        }
        size_t end = lf - has_cr;
        parser->scanned = lf + 1;
        if (!whole_block || end == 0 || text.ptr[end - 1] == '\n') {
            parser->scanned = parser->line_start = 0;
            return span_take(input, lf + 1);
        }
        if (text.ptr[parser->line_start] == '\r') {
            fail(parser, "a line starts with CR, which some parsers take for the end of the head");
            return SPAN("");
        }
        parser->line_start = lf + 1;
    }
    parser->scanned = text.len;
    if (text.len == limit && whole_block)
        fail_as(parser, REFUSAL_HEAD_TOO_LARGE, "the head is larger than limits.head_size");
    else if (text.len == limit)
        fail(parser, "a chunk's size line is too long");
    return SPAN("");
}

static const char *read_options(struct hop_fields *framing, struct span list)
{
    while (list.len) {
        if (framing->option_count == CONNECTION_OPTIONS_MAX)
            return "Connection names too many options";
        framing->options[framing->option_count++] = span_trim(span_take_until(&list, ','));
    }
    return NULL;
}

static bool has_option(const struct hop_fields *framing, struct span option)
{
    for (size_t i = 0; i < framing->option_count; i++) {
        if (span_equal_nocase(framing->options[i], option))
            return true;
    }
    return false;
}

/* RFC 9112 6.3 lets a recipient take one length that is repeated. */
static const char *read_length(struct head *head, struct span list)
{
    bool is_response = head->status != 0;
    do {
        struct span item = is_response ? span_take_until(&list, ',') : span_take(&list, list.len);
        uint64_t length;
        if (!span_to_number(span_trim(item), INT64_MAX, &length))
            return "Content-Length is not a plain number";
        if (head->length != HEAD_NO_LENGTH && !(is_response && head->length == (int64_t)length))
            return "there is more than one Content-Length";
        head->length = (int64_t)length;
    } while (list.len);
    return NULL;
}

/* RFC 9112 6.1. Servers that follow RFC 2616 may say "identity" for no coding. */
static const char *read_codings(struct hop_fields *framing, struct span list, bool is_response)
{
    do {
        struct span coding =
            is_response ? span_trim(span_take_until(&list, ',')) : span_take(&list, list.len);
        bool is_identity = span_equal_nocase(coding, SPAN("identity"));
        if (is_response && (coding.len == 0 || (is_identity && !framing->is_chunked)))
            continue;
        if (framing->is_chunked || !span_equal_nocase(coding, SPAN("chunked")))
            return "Transfer-Encoding is not just \"chunked\"";
        framing->is_chunked = true;
    } while (list.len);
    return NULL;
}

/* Clients offer these with ordinary requests (RFC 7540 3.2, RFC 2817 3.1), and go on without. */
static bool is_optional_upgrade(struct span protocol)
{
    struct span name = span_take_until(&protocol, '/');
    return name.len == 0 || span_equal_nocase(name, SPAN("h2c")) ||
           span_equal_nocase(name, SPAN("h2")) || span_equal_nocase(name, SPAN("HTTP")) ||
           span_equal_nocase(name, SPAN("TLS"));
}

static void read_upgrades(struct hop_fields *framing, struct span list)
{
    while (list.len) {
        struct span protocol = span_trim(span_take_until(&list, ','));
        if (span_equal_nocase(protocol, SPAN("websocket")))
            framing->names_websocket = true;
        else if (!framing->needed_upgrade.len && !is_optional_upgrade(protocol))
            framing->needed_upgrade = protocol;
    }
}

static const char *read_hop_field(struct hop_fields *framing, struct head *head, struct field field)
{
    if (span_equal_nocase(field.name, SPAN("content-length")))
        return read_length(head, field.value);
    if (span_equal_nocase(field.name, SPAN("transfer-encoding"))) {
        framing->names_coding = true;
        return read_codings(framing, field.value, head->status != 0);
    }
    if (span_equal_nocase(field.name, SPAN("upgrade"))) {
        read_upgrades(framing, field.value);
    } else if (span_equal_nocase(field.name, SPAN("te"))) {
        head->accepts_trailers = span_search(field.value, SPAN("trailers")) < field.value.len;
    } else if (span_equal_nocase(field.name, SPAN("connection")) ||
               span_equal_nocase(field.name, SPAN("proxy-connection"))) {
        return read_options(framing, field.value);
    }
    return NULL;
}

/* Connection cannot remove these fields, because validation or scrubbing depends on them. */
static bool is_protected_field(struct span name)
{
    static const struct span names[] = {
        SPAN_INIT("host"),
        SPAN_INIT("proxy-authorization"),
        SPAN_INIT("content-encoding"),
        SPAN_INIT("content-type"),
        SPAN_INIT("content-range"),
        SPAN_INIT("grpc-encoding"),
        SPAN_INIT("connect-content-encoding"),
    };
    return SPAN_IS_LISTED(name, names);
}

static const char *remove_hop_fields(struct hop_fields *framing, struct head *head)
{
    size_t kept = 0;
    for (size_t i = 0; i < head->field_count; i++) {
        struct field field = head->fields[i];
        if (!head_is_hop_field(field.name)) {
            head->fields[kept++] = field;
            continue;
        }
        const char *why = read_hop_field(framing, head, field);
        if (why)
            return why;
    }
    head->field_count = kept;
    for (size_t i = 0; i < framing->option_count; i++) {
        if (!is_protected_field(framing->options[i]))
            head_remove(head, framing->options[i]);
    }
    return NULL;
}

/* RFC 9112 6.3. */
static void choose_body(struct http1_parser *parser, struct head *head, bool is_chunked)
{
    parser->state = HTTP1_SIZED;
    parser->remaining = 0;
    if (head_is_interim(head)) {
        parser->state = HTTP1_HEAD;
        head->length = HEAD_NO_LENGTH;
    } else if (parser->answers_head || head->status == 204 || head->status == 304) {
        /* A server that frames a body here may also send one, which the next request would get. */
        parser->is_last |= is_chunked || (head->status == 204 && head->length > 0);
        if (head->status == 204)
            head->length = HEAD_NO_LENGTH;
    } else if (is_chunked) {
        parser->state = HTTP1_CHUNK_SIZE;
        head->has_body = true;
    } else if (head->length != HEAD_NO_LENGTH) {
        parser->remaining = (uint64_t)head->length;
        head->has_body = head->length > 0;
    } else if (parser->reads_response) {
        parser->state = HTTP1_UNTIL_CLOSE;
        parser->is_last = true;
        head->has_body = true;
    }
}

/* Only WebSocket is ever switched to, since nothing could be judged inside another protocol. */
static const char *choose_switch(struct http1_parser *parser, struct head *head,
                                 const struct hop_fields *framing)
{
    /* RFC 9110 7.8. */
    bool is_upgrade = has_option(framing, SPAN("upgrade")) && !parser->is_version_1_0;
    bool is_websocket = is_upgrade && framing->names_websocket;

    if (head->status == 101) {
        if (!parser->may_switch || !is_websocket)
            return "the protocol was switched unasked";
        head->upgrade = SPAN("websocket");
        head->has_body = true;
        head->length = HEAD_NO_LENGTH;
        http1_resolve_switch(parser, true);
    } else if (!parser->reads_response) {
        if (is_websocket && head_is_method(head, "GET") && !head->has_body)
            head->upgrade = SPAN("websocket");
        else if (is_upgrade)
            head->unsupported_upgrade = framing->needed_upgrade;
        if (head->upgrade.len || (head_is_method(head, "CONNECT") && !head->has_body))
            parser->state = HTTP1_MAY_SWITCH;
    }
    return NULL;
}

static const char *read_framing(struct http1_parser *parser, struct head *head)
{
    struct hop_fields framing;
    framing.names_coding = framing.is_chunked = framing.names_websocket = false;
    framing.needed_upgrade = SPAN("");
    framing.option_count = 0;

    const char *why = remove_hop_fields(&framing, head);
    if (why)
        return why;
    if (framing.is_chunked && head->length != HEAD_NO_LENGTH)
        return "there are both Content-Length and Transfer-Encoding";
    if (framing.is_chunked && parser->is_version_1_0 && !parser->reads_response)
        return "HTTP/1.0 has no Transfer-Encoding";
    if (!parser->reads_response && !parser->is_version_1_0 && !head_is_method(head, "CONNECT") &&
        !head_find(head, SPAN("host")))
        return "the request has no Host header";

    /* RFC 9112 6.1: after a server has misused Transfer-Encoding, its connection is not reused. */
    parser->is_last |= framing.names_coding && (parser->is_version_1_0 || !framing.is_chunked);
    parser->is_last |= has_option(&framing, SPAN("close")) ||
                       (parser->is_version_1_0 && !has_option(&framing, SPAN("keep-alive")));
    choose_body(parser, head, framing.is_chunked);
    return choose_switch(parser, head, &framing);
}

static bool read_fields(struct http1_parser *parser, struct head *head, struct span block)
{
    const char *why = http1_read_fields(head, block, parser->reads_response);
    if (why)
        fail(parser, why);
    else if (head->field_count > HEAD_FIELDS_MAX)
        fail_as(parser, REFUSAL_HEAD_TOO_LARGE, "there are more than 1024 headers");
    return parser->state != HTTP1_FAILED;
}

static bool take_line_end(const struct http1_parser *parser, struct span *input)
{
    return span_take_prefix(input, SPAN("\r\n")) ||
           (parser->reads_response && span_take_prefix(input, SPAN("\n")));
}

static struct part parse_head(struct http1_parser *parser, struct span *input)
{
    /* RFC 9112 2.2 and 9.2: some peers send a spare line after a body. */
    while (take_line_end(parser, input))
        parser->scanned = 0;
    if (input->len && input->ptr[0] != '\r' && !ascii_is_tchar(input->ptr[0]))
        return fail(parser, "the first bytes are not HTTP");
    struct span block = take_lines(parser, input, true);
    if (block.len == 0)
        return no_part;

    AUTO(head_free_at) struct head *head = head_new();
    block = head_copy_bytes(head, block);
    const char *why = parser->reads_response
                          ? http1_take_status_line(head, &parser->is_version_1_0, &block)
                          : http1_take_request_line(head, &parser->is_version_1_0, &block);
    if (!why && !read_fields(parser, head, block))
        return no_part;
    why = why ? why : read_framing(parser, head);
    return why ? fail(parser, why) : (struct part){.kind = PART_HEAD, .head = TAKE(head)};
}

static struct part parse_trailers(struct http1_parser *parser, struct span *input)
{
    struct span block = take_lines(parser, input, true);
    if (block.len == 0)
        return no_part;

    AUTO(head_free_at) struct head *trailers = NULL;
    if (block.len > strlen("\r\n")) {
        trailers = head_new();
        if (!read_fields(parser, trailers, head_copy_bytes(trailers, block)))
            return no_part;
        size_t kept = 0;
        for (size_t i = 0; i < trailers->field_count; i++) {
            if (!head_is_hop_field(trailers->fields[i].name))
                trailers->fields[kept++] = trailers->fields[i];
        }
        /* RFC 9110 6.5.1. */
        if (kept < trailers->field_count && !parser->reads_response)
            return fail(parser, "a trailer is about framing");
        trailers->field_count = kept;
    }
    parser->state = HTTP1_DONE;
    return (struct part){.kind = PART_END, .head = TAKE(trailers)};
}

static struct part parse_chunk_size(struct http1_parser *parser, struct span *input)
{
    struct span line = take_lines(parser, input, false);
    if (line.len == 0)
        return no_part;
    const char *why = http1_read_chunk_size(&parser->remaining, line, parser->reads_response);
    if (why)
        return fail(parser, why);
    parser->state = parser->remaining ? HTTP1_CHUNK_DATA : HTTP1_TRAILERS;
    return no_part;
}

static struct part parse_chunk_end(struct http1_parser *parser, struct span *input)
{
    if (take_line_end(parser, input))
        parser->state = HTTP1_CHUNK_SIZE;
    else if (!span_starts_with(SPAN("\r\n"), *input))
        return fail(parser, "a chunk is longer than its size");
    return no_part;
}

static struct part take_data(struct span *input, uint64_t most)
{
    struct span data = span_take(input, MIN(most, input->len));
    return data.len ? (struct part){.kind = PART_DATA, .data = data} : no_part;
}

static struct part parse_counted(struct http1_parser *parser, struct span *input)
{
    struct part part = take_data(input, parser->remaining);
    parser->remaining -= part.data.len;
    if (parser->state == HTTP1_CHUNK_DATA && parser->remaining == 0)
        parser->state = HTTP1_CHUNK_END;
    return part;
}

static struct part finish(struct http1_parser *parser)
{
    parser->state = HTTP1_DONE;
    return (struct part){.kind = PART_END};
}

static struct part step(struct http1_parser *parser, struct span *input, bool has_ended)
{
    switch (parser->state) {
    case HTTP1_HEAD:
        return parse_head(parser, input);
    case HTTP1_SIZED:
        return parser->remaining ? parse_counted(parser, input) : finish(parser);
    case HTTP1_CHUNK_SIZE:
        return parse_chunk_size(parser, input);
    case HTTP1_CHUNK_DATA:
        return parse_counted(parser, input);
    case HTTP1_CHUNK_END:
        return parse_chunk_end(parser, input);
    case HTTP1_TRAILERS:
        return parse_trailers(parser, input);
    case HTTP1_UNTIL_CLOSE:
        return input->len || !has_ended ? take_data(input, UINT64_MAX) : finish(parser);
    case HTTP1_FAILED:
        return parser->failure;
    default:
        return no_part;
    }
}

struct part http1_parse(struct http1_parser *parser, struct span *input, bool has_ended)
{
    enum http1_state before;
    struct part part;
    do {
        before = parser->state;
        part = step(parser, input, has_ended);
    } while (part.kind == PART_NONE && parser->state != before);

    if (part.kind == PART_NONE && has_ended && parser->state != HTTP1_DONE &&
        parser->state != HTTP1_MAY_SWITCH)
        return fail_as(parser, REFUSAL_CLIENT_CLOSED, "the connection closed too early");
    return part;
}

void http1_resolve_switch(struct http1_parser *parser, bool has_switched)
{
    parser->state = has_switched ? HTTP1_UNTIL_CLOSE : HTTP1_SIZED;
    parser->remaining = 0;
    parser->is_last |= has_switched;
}

bool http1_is_complete(const struct http1_parser *parser)
{
    return parser->state == HTTP1_DONE || (parser->state == HTTP1_SIZED && !parser->remaining);
}
