#include "proxy/codec/http1_parse.h"

#include "proxy/codec/http1_syntax.h"

#define CHUNK_LINE_MAX (4 * KIB)
#define CONNECTION_OPTIONS_MAX 32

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
