/*
 * Tells the scrubber where each gRPC message ends. A compressed message could hide a secret, so it
 * is sent on inflated (P1). Its new length goes before it, so such a message is held whole.
 */
#include "proxy/filter/frames.h"
#include "proxy/filter/inflater.h"
#include "proxy/scrub/framing/framing.h"

/* The other two mark Connect's end of stream, and gRPC-Web's trailers. */
#define KNOWN_FLAGS (ENVELOPE_COMPRESSED | 0x02 | 0x80)
#define INFLATED_MAX (64 * MIB)

struct grpc_filter {
    struct filter filter;
    bool has_envelopes, knows_coding;
    struct buf in;

    enum {
        AT_HEADER,
        IN_PAYLOAD,
        GIVING_INFLATED,
    } state;
    struct envelope_header header; /* its length counts down as the payload is read */
    char header_bytes[ENVELOPE_HEADER_SIZE];
    struct inflater inflater;
    struct buf inflated;
    struct charge charge;
};

static struct part fail(const char *why)
{
    return part_error(REFUSAL_UPSTREAM_FAILED, why);
}

static struct part message_data(struct span bytes, bool ends_message)
{
    return (struct part){.kind = PART_DATA, .data = bytes, .ends_message = ends_message};
}

static void read_head(struct grpc_filter *self, struct head *head)
{
    static const struct span names[] = {SPAN_INIT("grpc-encoding"),
                                        SPAN_INIT("connect-content-encoding")};
    if (!head->has_body || head->upgrade.len)
        return;
    self->has_envelopes = head_is_grpc_framed(head);
    self->knows_coding = true;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const struct field *field = head_find(head, names[i]);
        if (!field)
            continue;
        self->knows_coding = self->knows_coding && inflater_choose(&self->inflater, field->value);
        self->has_envelopes |= !self->knows_coding || self->inflater.coding != CODING_NONE;
        head_remove(head, names[i]);
        head->length = HEAD_NO_LENGTH;
    }
}

/* A header is a text of its own for the scrubber, which then holds none of it back. */
static struct part give_header(struct grpc_filter *self, struct envelope_header header)
{
    envelope_write_header(self->header_bytes, header);
    return message_data(span_make(self->header_bytes, ENVELOPE_HEADER_SIZE), true);
}

static struct part read_header(struct grpc_filter *self)
{
    struct span rest = buf_span(&self->in);
    if (envelope_take_header(&rest, &self->header) != FRAME_OK)
        return PART_WAIT;
    buf_consume(&self->in, ENVELOPE_HEADER_SIZE);

    if (self->header.flags & ~KNOWN_FLAGS)
        return fail("a gRPC message has unknown flags");
    if (!(self->header.flags & ENVELOPE_COMPRESSED)) {
        self->state = self->header.length ? IN_PAYLOAD : AT_HEADER;
        return give_header(self, self->header);
    }
    if (!self->knows_coding || self->inflater.coding == CODING_NONE)
        return fail("a gRPC message is compressed in a way that cannot be checked");
    self->state = IN_PAYLOAD;
    return PART_AGAIN;
}

static struct span take_payload(struct grpc_filter *self)
{
    struct span payload = buf_take(&self->in, self->header.length);
    self->header.length -= (uint32_t)payload.len;
    return payload;
}

static struct part pass_payload(struct grpc_filter *self)
{
    struct span payload = take_payload(self);
    if (self->header.length)
        return message_data(payload, false);
    self->state = AT_HEADER;
    /* P1: an end that no valid header follows is false, and could lie in the middle of a secret. */
    if (buf_len(&self->in) && (uint8_t)*buf_bytes(&self->in) & ~KNOWN_FLAGS)
        return fail("a gRPC message has unknown flags");
    return message_data(payload, true);
}

static struct part inflate_payload(struct grpc_filter *self)
{
    struct part error;
    buf_add(&self->inflater.in, take_payload(self));
    if (inflater_has_work(&self->inflater) && !inflater_step(&self->inflater, &self->inflated))
        return fail("a compressed gRPC message is damaged");
    if (!filter_charge(&self->filter, &self->charge, buf_len(&self->inflated), &error))
        return error;
    if (buf_len(&self->inflated) > INFLATED_MAX)
        return fail("a compressed gRPC message is over 64 MiB");
    if (self->header.length || inflater_has_work(&self->inflater))
        return PART_AGAIN;
    if (self->inflater.is_in_member)
        return fail("a compressed gRPC message is cut short");

    self->state = GIVING_INFLATED;
    return give_header(self, (struct envelope_header){self->header.flags & ~ENVELOPE_COMPRESSED,
                                                      (uint32_t)buf_len(&self->inflated)});
}

static struct part give_inflated(struct grpc_filter *self)
{
    struct span piece = buf_take(&self->inflated, INFLATER_PIECE);
    if (buf_len(&self->inflated) == 0)
        self->state = AT_HEADER;
    return message_data(piece, self->state == AT_HEADER);
}

/* A stream can be quiet for hours, and must not keep its last message meanwhile. */
static void drop_inflated(struct grpc_filter *self)
{
    if (!self->inflated.data)
        return;
    buf_free(&self->inflated);
    memory_release(&self->charge);
}

/* Returns PART_WAIT when it needs more input. */
static struct part step(struct grpc_filter *self)
{
    if (self->state == GIVING_INFLATED)
        return give_inflated(self);
    if (self->state == AT_HEADER) {
        drop_inflated(self);
        return read_header(self);
    }
    if (self->header.length && buf_len(&self->in) == 0 && !inflater_has_work(&self->inflater))
        return PART_WAIT;
    return self->header.flags & ENVELOPE_COMPRESSED ? inflate_payload(self) : pass_payload(self);
}

static struct part read_part(struct filter *filter)
{
    struct grpc_filter *self = CONTAINER_OF(filter, struct grpc_filter, filter);
    struct part part = self->has_envelopes ? step(self) : PART_WAIT;
    if (part.kind != PART_NONE)
        return part;

    part = filter_read(filter->below);
    if (part.kind == PART_HEAD)
        read_head(self, part.head);
    if (part.kind == PART_END && (self->state != AT_HEADER || buf_len(&self->in)))
        return filter_reject(part, REFUSAL_UPSTREAM_FAILED, "a gRPC message is cut short");
    if (part.kind != PART_DATA || !self->has_envelopes)
        return part;
    buf_add(&self->in, part.data);
    return PART_AGAIN;
}

static void free_filter(struct filter *filter)
{
    struct grpc_filter *self = CONTAINER_OF(filter, struct grpc_filter, filter);
    inflater_free(&self->inflater);
    buf_free(&self->in);
    drop_inflated(self);
    mem_free(self);
}

struct filter *filter_grpc(struct filter *below)
{
    struct grpc_filter *self = NEW(struct grpc_filter);
    self->filter = (struct filter){below, read_part, free_filter};
    return &self->filter;
}
