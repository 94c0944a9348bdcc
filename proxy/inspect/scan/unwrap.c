#include "proxy/inspect/scan/unwrap.h"

#include "common/encode.h"
#include "proxy/inspect/scan/charset.h"

#define WEBSOCKET_FINAL 0x80
#define WEBSOCKET_RESERVED 0x70
#define WEBSOCKET_CONTROL 0x08
#define WEBSOCKET_MASKED 0x80
#define WEBSOCKET_SHORT_MAX 125
#define ENVELOPE_SIZE 5
#define ENVELOPE_COMPRESSED 0x01
#define CHUNK_LINE_MAX 256
#define CHUNK_DIGITS_MAX 15

enum header {
    HEADER_SHORT, /* more must come */
    HEADER_TAKEN,
    HEADER_BAD,
};

static bool choose_codings(struct unwrap *self, struct span list)
{
    while (list.len) {
        struct span name = span_trim(span_take_until(&list, ','));
        if (span_equal_nocase(name, SPAN("aws-chunked")) && self->framing == FRAMING_NONE)
            self->framing = FRAMING_AWS_CHUNKS;
        else if (!inflater_choose(&self->inflater, name))
            return false;
    }
    return true;
}

bool unwrap_begin(struct unwrap *self, const struct head *head)
{
    if (head->upgrade.len) {
        self->framing = FRAMING_WEBSOCKET;
        return span_equal_nocase(head->upgrade, SPAN("websocket"));
    }
    struct span type;
    struct span codings;
    struct span grpc;
    struct span connect;
    REQUIRE(head_find_unique(head, SPAN("content-type"), &type) && charset_is_readable(type));
    REQUIRE(head->is_decoded || (head_find_unique(head, SPAN("content-encoding"), &codings) &&
                                 choose_codings(self, codings)));
    REQUIRE(head_find_unique(head, SPAN("grpc-encoding"), &grpc));
    REQUIRE(head_find_unique(head, SPAN("connect-content-encoding"), &connect));
    REQUIRE(!grpc.len || !connect.len);

    struct span coding = grpc.len ? grpc : connect;
    if (!coding.len && !head_is_grpc_framed(head))
        return true;
    REQUIRE(self->framing == FRAMING_NONE && self->inflater.coding == CODING_NONE);
    self->framing = FRAMING_ENVELOPES;
    return !coding.len || inflater_choose(&self->inflater, coding);
}

static uint64_t take_number(struct span *rest, size_t size)
{
    uint64_t number = 0;
    while (size--)
        number = number << 8 | (uint8_t)*span_take(rest, 1).ptr;
    return number;
}

static void unmask(struct unwrap *self, struct span payload)
{
    char *bytes = (char *)payload.ptr; /* they are in `in` */
    for (size_t i = 0; i < payload.len; i++)
        bytes[i] = (char)(bytes[i] ^ self->mask[self->mask_at++ % sizeof self->mask]);
}

/* RFC 6455 5.2. A control frame in the middle of a message is skipped, so that it parts nothing. */
static enum header take_frame(struct unwrap *self, struct span *rest)
{
    if (rest->len < 2)
        return HEADER_SHORT;
    uint64_t first = take_number(rest, 1);
    uint64_t second = take_number(rest, 1);
    uint64_t length = second & ~(uint64_t)WEBSOCKET_MASKED;
    size_t length_size = length <= WEBSOCKET_SHORT_MAX       ? 0
                         : length == WEBSOCKET_SHORT_MAX + 1 ? 2
                                                             : 8;
    size_t mask_size = second & WEBSOCKET_MASKED ? sizeof self->mask : 0;
    bool is_control = first & WEBSOCKET_CONTROL;

    if (first & WEBSOCKET_RESERVED || (is_control && length_size))
        return HEADER_BAD;
    if (rest->len < length_size + mask_size + (is_control ? length : 0))
        return HEADER_SHORT;
    self->remaining = length_size ? take_number(rest, length_size) : length;
    memset(self->mask, 0, sizeof self->mask);
    memcpy(self->mask, span_take(rest, mask_size).ptr, mask_size);
    self->mask_at = 0;
    if (!is_control)
        self->is_mid_message = !(first & WEBSOCKET_FINAL);
    self->ends_message = !self->is_mid_message;
    if (is_control && self->is_mid_message) {
        span_take(rest, length);
        self->remaining = 0;
    }
    return HEADER_TAKEN;
}

static enum header take_envelope(struct unwrap *self, struct span *rest)
{
    if (rest->len < ENVELOPE_SIZE)
        return HEADER_SHORT;
    self->is_compressed = take_number(rest, 1) & ENVELOPE_COMPRESSED;
    self->remaining = take_number(rest, ENVELOPE_SIZE - 1);
    self->ends_message = true;
    return self->is_compressed && self->inflater.coding == CODING_NONE ? HEADER_BAD : HEADER_TAKEN;
}

static enum header take_chunk(struct unwrap *self, struct span *rest)
{
    span_take_prefix(rest, SPAN("\r\n"));
    if (!span_contains(span_head(*rest, CHUNK_LINE_MAX), '\n'))
        return rest->len < CHUNK_LINE_MAX ? HEADER_SHORT : HEADER_BAD;
    struct span line = span_take_until(rest, '\n');
    struct span digits = span_take_while(&line, hex_is_digit);
    if (digits.len == 0 || digits.len > CHUNK_DIGITS_MAX)
        return HEADER_BAD;
    for (size_t i = 0; i < digits.len; i++)
        self->remaining = self->remaining * 16 + (uint64_t)hex_value(digits.ptr[i]);
    self->is_compressed = self->remaining && self->inflater.coding != CODING_NONE;
    if (self->remaining == 0) {
        self->ends_message = true;
        self->framing = FRAMING_NONE; /* the trailers are plain text */
        bool is_cut = self->inflater.is_inside;
        inflater_free(&self->inflater);
        self->inflater = (struct inflater){.is_inside = is_cut};
    }
    return HEADER_TAKEN;
}

/* Messages are UTF-8 or binary, so only a body's own start can be a byte-order mark. */
static bool feed(struct unwrap *self, struct scanner *scanner, struct span text)
{
    scanner_feed(scanner, text, false);
    if (self->framing == FRAMING_WEBSOCKET || self->framing == FRAMING_ENVELOPES)
        return true;
    for (size_t i = 0; i < text.len && self->start_length < sizeof self->start; i++)
        self->start[self->start_length++] = text.ptr[i];
    return !charset_has_wide_mark(span_make(self->start, self->start_length));
}

static bool pass_payload(struct unwrap *self, struct scanner *scanner)
{
    struct span payload = span_head(buf_span(&self->in), INFLATER_PIECE);
    if (self->framing == FRAMING_NONE) {
        self->is_compressed = self->inflater.coding != CODING_NONE;
    } else {
        payload = span_head(payload, self->remaining);
        self->remaining -= payload.len;
    }
    if (self->framing == FRAMING_WEBSOCKET)
        unmask(self, payload);
    if (self->is_compressed)
        buf_add(&self->inflater.in, payload);
    bool is_readable = self->is_compressed || feed(self, scanner, payload);
    buf_consume(&self->in, payload.len);
    return is_readable;
}

bool unwrap_step(struct unwrap *self, struct scanner *scanner, bool *has_more)
{
    static enum header (*const take_header[])(struct unwrap *, struct span *) = {
        [FRAMING_WEBSOCKET] = take_frame,
        [FRAMING_ENVELOPES] = take_envelope,
        [FRAMING_AWS_CHUNKS] = take_chunk,
    };
    struct span rest = buf_span(&self->in);

    *has_more = true;
    if (inflater_has_work(&self->inflater)) {
        buf_truncate(&self->inflated, 0);
        bool is_sound = inflater_step(&self->inflater, &self->inflated);
        return feed(self, scanner, buf_span(&self->inflated)) && is_sound;
    }
    if (self->ends_message && self->remaining == 0) {
        self->ends_message = false;
        scanner_feed(scanner, SPAN(""), true);
        return !self->inflater.is_inside;
    }
    if (rest.len == 0) {
        *has_more = false;
    } else if (self->framing == FRAMING_NONE || self->remaining) {
        return pass_payload(self, scanner);
    } else {
        enum header header = take_header[self->framing](self, &rest);
        *has_more = header == HEADER_TAKEN;
        buf_consume(&self->in, *has_more ? buf_len(&self->in) - rest.len : 0);
        return header != HEADER_BAD;
    }
    return true;
}

/* A WebSocket has no end of its own to withhold, and all that came of it has been read. */
bool unwrap_is_complete(const struct unwrap *self)
{
    return self->framing == FRAMING_WEBSOCKET ||
           (!self->inflater.is_inside && !self->remaining && buf_len(&self->in) == 0);
}

void unwrap_free(struct unwrap *self)
{
    inflater_free(&self->inflater);
    buf_free(&self->in);
    buf_free(&self->inflated);
}
