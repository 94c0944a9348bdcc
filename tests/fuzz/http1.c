/*
 * HTTP/1.1 messages, one after another. Cutting the input changes nothing, and what the encoder
 * makes of a message is read back as that message and no more, which is what stops smuggling.
 *
 * Input: a byte for the cuts, a byte of the flags below, and the connection's bytes.
 */
#include "proxy/codec/http1_encode.h"
#include "proxy/codec/http1_parse.h"
#include "tests/fuzz/fuzz.h"

enum {
    READS_RESPONSES = 1 << 0,
    ANSWERS_HEAD = 1 << 1,
    SWITCHES = 1 << 2,
    HAS_SMALL_LIMIT = 1 << 3,
};

struct message {
    struct head *head, *trailers;
    struct buf body;
};

/* Gives the parser what it has left and one more piece, each time in a new block. */
struct feed {
    struct cutter cutter;
    struct span block, offered, rest;
};

static void message_free(struct message *message)
{
    head_free(message->head);
    head_free(message->trailers);
    buf_free(&message->body);
}

static struct part next_part(struct http1_parser *parser, struct feed *feed, unsigned flags)
{
    for (;;) {
        if (parser->state == HTTP1_MAY_SWITCH)
            http1_resolve_switch(parser, flags & SWITCHES);
        struct part part = http1_parse(parser, &feed->offered, feed->rest.len == 0);
        if (part.kind != PART_NONE)
            return part;
        CHECK(feed->rest.len);
        const char *start = feed->rest.ptr - feed->offered.len;
        size_t len = feed->offered.len + cutter_take(&feed->cutter, &feed->rest).len;
        exact_free(&feed->block);
        feed->offered = feed->block = exact_copy(span_make(start, len));
    }
}

/* Gives the end or the error. An interim response counts as a message. */
static struct part read_message(struct message *message, struct http1_parser *parser,
                                struct feed *feed, unsigned flags)
{
    for (;;) {
        struct part part = next_part(parser, feed, flags);
        if (part.kind == PART_HEAD) {
            CHECK(!message->head);
            message->head = part.head;
            if (head_is_interim(part.head))
                return (struct part){.kind = PART_END};
        } else if (part.kind == PART_DATA) {
            CHECK(message->head && lies_within(part.data, feed->block));
            buf_add(&message->body, part.data);
        } else {
            message->trailers = part.head;
            return part;
        }
    }
}

static void describe_span(struct buf *out, struct span text)
{
    buf_add_number(out, text.len);
    buf_add_byte(out, ':');
    buf_add(out, text);
}

static void describe_fields(struct buf *out, const struct head *head)
{
    for (size_t i = 0; head && i < head->field_count; i++) {
        struct field field = head->fields[i];
        CHECK(field.name.len && span_all(field.name, ascii_is_tchar));
        CHECK(span_all(field.value, head_is_value_char) && !head_is_hop_field(field.name));
        describe_span(out, field.name);
        describe_span(out, field.value);
    }
}

static void describe(struct buf *out, const struct message *message)
{
    const struct head *head = message->head;
    if (!head)
        return;
    describe_span(out, head->method);
    describe_span(out, head->target);
    describe_span(out, head->reason);
    describe_span(out, head->upgrade);
    buf_printf(out, " %u %d %lld ", head->status, head->has_body, (long long)head->length);
    describe_fields(out, head);
    describe_span(out, buf_span(&message->body));
    describe_fields(out, message->trailers);
}

static struct http1_parser parser_for(unsigned flags)
{
    bool reads_response = flags & READS_RESPONSES;
    return (struct http1_parser){
        .reads_response = reads_response,
        .answers_head = reads_response && flags & ANSWERS_HEAD,
        .may_switch = reads_response && flags & SWITCHES,
        .head_limit = flags & HAS_SMALL_LIMIT ? 100 : 64 * KIB,
    };
}

static enum http1_framing framing_of(const struct head *head, unsigned flags)
{
    if (head->upgrade.len && flags & SWITCHES)
        return HTTP1_BY_CLOSE;
    if (!head->has_body)
        return HTTP1_NO_BODY;
    return head->length == HEAD_NO_LENGTH ? HTTP1_BY_CHUNKS : HTTP1_BY_LENGTH;
}

static void check_round_trip(struct message *message, unsigned flags)
{
    struct head *head = message->head;
    CHECK(head);
    if (head_is_method(head, "CONNECT"))
        return;
    if (!head->status) {
        head_remove(head, SPAN("host"));
        head->authority = SPAN("example.com");
    }
    AUTO_BUF struct buf wire = {0};
    enum http1_framing framing = framing_of(head, flags);
    http1_encode_head(&wire, head, framing, head->upgrade.len ? "Upgrade" : NULL);
    http1_encode_data(&wire, buf_span(&message->body), framing);
    http1_encode_end(&wire, message->trailers, framing);

    AUTO(message_free) struct message again = {0};
    struct http1_parser parser = parser_for(flags & ~(unsigned)HAS_SMALL_LIMIT);
    struct feed feed = {.rest = buf_span(&wire)};
    struct part end = read_message(&again, &parser, &feed, flags);
    exact_free(&feed.block);
    /* The Host header may be one too many. */
    if (head->field_count + 3 > HEAD_FIELDS_MAX)
        return;
    CHECK(end.kind == PART_END && feed.offered.len == 0);
    if (!head->status)
        head_remove(again.head, SPAN("host"));

    AUTO_BUF struct buf before = {0};
    AUTO_BUF struct buf after = {0};
    describe(&before, message);
    describe(&after, &again);
    CHECK_SAME(buf_span(&before), buf_span(&after));
}

static void read_connection(struct buf *story, struct feed feed, unsigned flags)
{
    for (bool is_last = false; !is_last;) {
        AUTO(message_free) struct message message = {0};
        struct http1_parser parser = parser_for(flags);
        struct part end = read_message(&message, &parser, &feed, flags);
        describe(story, &message);
        buf_add_text(story, end.kind == PART_ERROR ? end.why : "\n");
        is_last = parser.is_last;
        if (end.kind == PART_END && feed.cutter.longest == 0)
            check_round_trip(&message, flags);
    }
    exact_free(&feed.block);
}

void fuzz(struct span input)
{
    struct cutter cutter = cutter_of(take_byte(&input));
    unsigned flags = take_byte(&input);
    AUTO_BUF struct buf whole = {0};
    AUTO_BUF struct buf cut = {0};
    read_connection(&whole, (struct feed){.rest = input}, flags);
    read_connection(&cut, (struct feed){.cutter = cutter, .rest = input}, flags);
    CHECK_SAME(buf_span(&whole), buf_span(&cut));
}
