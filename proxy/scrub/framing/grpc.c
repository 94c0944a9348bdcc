/* gRPC, gRPC-Web and Connect streams put each message behind a flag byte and a length. */
#include <endian.h>

#include "proxy/filter/budget.h"
#include "proxy/filter/filter.h"
#include "proxy/filter/inflater.h"

#define PREFIX_SIZE 5
#define FLAG_COMPRESSED 0x01
/* Connect's end of stream, and gRPC-Web's trailers. */
#define FLAGS_KNOWN (FLAG_COMPRESSED | 0x02 | 0x80)
/* A compressed message is held whole, because its new length goes before it. */
#define INFLATED_MAX (64 * MIB)

struct grpc {
    struct filter filter;
    bool is_enveloped, knows_coding;
    struct buf in;

    unsigned char prefix[PREFIX_SIZE];
    bool is_inside;
    size_t remaining;
    struct inflater inflater;
    struct buf inflated;
    struct charge charge;
    bool owes_inflated;
};

static const struct part nothing_yet = {.kind = PART_DATA};

static struct part fail(const char *why)
{
    return part_error(REFUSAL_UPSTREAM_FAILED, why);
}

static struct part data(struct span bytes, bool ends_message)
{
    return (struct part){.kind = PART_DATA, .data = bytes, .ends_message = ends_message};
}

static void read_head(struct grpc *self, struct head *head)
{
    static const struct span headers[] = {SPAN_INIT("grpc-encoding"),
                                          SPAN_INIT("connect-content-encoding")};
    if (!head->has_body || head->upgrade.len)
        return;
    self->is_enveloped = head_is_grpc_framed(head);
    self->knows_coding = true;
    for (size_t i = 0; i < COUNT_OF(headers); i++) {
        const struct field *field = head_find(head, headers[i]);
        if (!field)
            continue;
        self->knows_coding = self->knows_coding && inflater_choose(&self->inflater, field->value);
        self->is_enveloped |= !self->knows_coding || self->inflater.coding != CODING_NONE;
        head_remove(head, headers[i]);
        head->length = HEAD_NO_LENGTH;
    }
}

static struct part take_prefix(struct grpc *self)
{
    uint32_t length;
    memcpy(self->prefix, buf_bytes(&self->in), PREFIX_SIZE);
    memcpy(&length, self->prefix + 1, sizeof length);
    buf_consume(&self->in, PREFIX_SIZE);
    self->remaining = be32toh(length);

    if (self->prefix[0] & ~FLAGS_KNOWN)
        return fail("a gRPC message has unknown flags");
    if (!(self->prefix[0] & FLAG_COMPRESSED)) {
        self->is_inside = self->remaining > 0;
        return data(span_make(self->prefix, PREFIX_SIZE), true);
    }
    if (!self->knows_coding || self->inflater.coding == CODING_NONE)
        return fail("a gRPC message is compressed in a way that cannot be checked");
    self->is_inside = true;
    return nothing_yet;
}

static struct span take_payload(struct grpc *self)
{
    struct span payload = span_head(buf_span(&self->in), self->remaining);
    buf_consume(&self->in, payload.len);
    self->remaining -= payload.len;
    return payload;
}

static struct part inflate_some(struct grpc *self)
{
    buf_add(&self->inflater.in, take_payload(self));
    if (inflater_has_work(&self->inflater) && !inflater_step(&self->inflater, &self->inflated))
        return fail("a compressed gRPC message is damaged");
    struct part over;
    if (!budget_charge(&self->charge, &self->filter, buf_len(&self->inflated), &over))
        return over;
    if (buf_len(&self->inflated) > INFLATED_MAX)
        return fail("a compressed gRPC message is over 64 MiB");
    if (self->remaining || inflater_has_work(&self->inflater))
        return nothing_yet;
    if (self->inflater.is_inside)
        return fail("a compressed gRPC message is cut short");

    uint32_t length = htobe32((uint32_t)buf_len(&self->inflated));
    memcpy(self->prefix + 1, &length, sizeof length);
    self->prefix[0] &= (unsigned char)~FLAG_COMPRESSED;
    self->is_inside = false;
    self->owes_inflated = true;
    return data(span_make(self->prefix, PREFIX_SIZE), true);
}

static struct part give_inflated(struct grpc *self)
{
    struct span piece = span_head(buf_span(&self->inflated), INFLATER_PIECE);
    buf_consume(&self->inflated, piece.len);
    self->owes_inflated = buf_len(&self->inflated) > 0;
    return data(piece, !self->owes_inflated);
}

static void drop_inflated(struct grpc *self)
{
    if (!self->inflated.data)
        return;
    buf_free(&self->inflated);
    memory_release(&self->charge);
}

/* Gives PART_NONE when it needs more input. */
static struct part step(struct grpc *self)
{
    if (self->owes_inflated)
        return give_inflated(self);
    if (!self->is_inside) {
        drop_inflated(self);
        return buf_len(&self->in) >= PREFIX_SIZE ? take_prefix(self) : (struct part){PART_NONE};
    }
    if (self->remaining && buf_len(&self->in) == 0 && !inflater_has_work(&self->inflater))
        return (struct part){PART_NONE};
    if (self->prefix[0] & FLAG_COMPRESSED)
        return inflate_some(self);
    struct span payload = take_payload(self);
    self->is_inside = self->remaining > 0;
    /* An end that no message follows is false, and could lie in the middle of a secret. */
    if (!self->is_inside && buf_len(&self->in) && (uint8_t)*buf_bytes(&self->in) & ~FLAGS_KNOWN)
        return fail("a gRPC message has unknown flags");
    return data(payload, !self->is_inside);
}

static struct part read_part(struct filter *filter)
{
    struct grpc *self = CONTAINER_OF(filter, struct grpc, filter);
    struct part part = step(self);
    if (part.kind != PART_NONE)
        return part;

    part = filter_read(filter->below);
    if (part.kind == PART_HEAD)
        read_head(self, part.head);
    if (part.kind == PART_END && (self->is_inside || buf_len(&self->in)))
        return filter_reject(part, REFUSAL_UPSTREAM_FAILED, "a gRPC message is cut short");
    if (part.kind != PART_DATA || !self->is_enveloped)
        return part;
    buf_add(&self->in, part.data);
    return nothing_yet;
}

static void free_filter(struct filter *filter)
{
    struct grpc *self = CONTAINER_OF(filter, struct grpc, filter);
    inflater_free(&self->inflater);
    buf_free(&self->in);
    drop_inflated(self);
    mem_free(self);
}

struct filter *filter_grpc(struct filter *below)
{
    struct grpc *self = NEW(struct grpc);
    self->filter = (struct filter){below, read_part, free_filter};
    return &self->filter;
}
