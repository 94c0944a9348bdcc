#include "proxy/inspect/scan/unwrap.h"

#include "proxy/filter/frames.h"
#include "proxy/inspect/charset.h"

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

static void unmask(struct unwrap *self, struct span payload)
{
    char *bytes = (char *)payload.ptr; /* they are in `in` */
    for (size_t i = 0; i < payload.len; i++)
        bytes[i] = (char)(bytes[i] ^ self->mask[self->mask_at++ % sizeof self->mask]);
}

/* A control frame in the middle of a message is skipped, so that it cannot split a match. */
static enum frame_status take_frame(struct unwrap *self, struct span *rest)
{
    struct websocket_header header;
    enum frame_status status = websocket_take_header(rest, &header);
    if (status != FRAME_OK)
        return status;
    bool is_control = header.opcode & WEBSOCKET_CONTROL;
    if (is_control && rest->len < header.length)
        return FRAME_INCOMPLETE;

    self->remaining = header.length;
    memcpy(self->mask, header.mask, sizeof self->mask);
    self->mask_at = 0;
    if (!is_control)
        self->is_mid_message = !header.is_final;
    self->ends_message = !self->is_mid_message;
    if (is_control && self->is_mid_message) {
        span_take(rest, header.length);
        self->remaining = 0;
    }
    return FRAME_OK;
}

static enum frame_status take_envelope(struct unwrap *self, struct span *rest)
{
    struct envelope_header header;
    if (envelope_take_header(rest, &header) != FRAME_OK)
        return FRAME_INCOMPLETE;
    self->is_compressed = header.flags & ENVELOPE_COMPRESSED;
    self->remaining = header.length;
    self->ends_message = true;
    return self->is_compressed && self->inflater.coding == CODING_NONE ? FRAME_MALFORMED : FRAME_OK;
}

static enum frame_status take_chunk(struct unwrap *self, struct span *rest)
{
    struct span extension;
    uint64_t size;
    span_take_prefix(rest, SPAN("\r\n")); /* ends the chunk before */
    enum frame_status status = aws_chunk_take_header(rest, &size, &extension);
    if (status != FRAME_OK)
        return status;
    self->remaining = size;
    self->is_compressed = self->remaining && self->inflater.coding != CODING_NONE;
    if (self->remaining == 0) {
        self->ends_message = true;
        self->framing = FRAMING_NONE; /* the trailers are plain text */
        bool is_cut = self->inflater.is_in_member;
        inflater_free(&self->inflater);
        self->inflater = (struct inflater){.is_in_member = is_cut};
    }
    return FRAME_OK;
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
    static enum frame_status (*const take_header[])(struct unwrap *, struct span *) = {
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
        return !self->inflater.is_in_member;
    }
    if (rest.len == 0) {
        *has_more = false;
    } else if (self->framing == FRAMING_NONE || self->remaining) {
        return pass_payload(self, scanner);
    } else {
        enum frame_status status = take_header[self->framing](self, &rest);
        *has_more = status == FRAME_OK;
        buf_consume(&self->in, *has_more ? buf_len(&self->in) - rest.len : 0);
        return status != FRAME_MALFORMED;
    }
    return true;
}

/* A WebSocket may stop anywhere: all of it that came has been scanned, and nothing is held back. */
bool unwrap_is_complete(const struct unwrap *self)
{
    return self->framing == FRAMING_WEBSOCKET ||
           (!self->inflater.is_in_member && !self->remaining && buf_len(&self->in) == 0);
}

void unwrap_free(struct unwrap *self)
{
    inflater_free(&self->inflater);
    buf_free(&self->in);
    buf_free(&self->inflated);
}
