#include <zlib.h>

#include "proxy/exchange/exchange.h"
#include "tests/fuzz/exchange/parts.h"
#include "tests/fuzz/frames.h"
#include "tests/fuzz/oracle.h"

/* Has zlib take either its own header or gzip's. */
#define ANY_HEADER (32 + MAX_WBITS)

struct spy {
    struct stream_ops ops;
    const struct stream_ops *real;
    struct host host;
    unsigned secrets; /* those of the host, at the last head */
    bool is_opaque, is_switched, is_enveloped, is_encoded, has_head, has_end;
    struct buf body;
};

static bool is_watching;
/* A length in a frame or an envelope is no text, though its byte may be a secret's first. */
static bool wire_is_text;

STAND_IN(exchange_start);
__typeof__(exchange_start) __real_exchange_start;

static void check_text(const struct spy *spy, struct span text)
{
    CHECK(!is_watching || !oracle_has_secret(text, spy->secrets));
}

/* As far as a client could read it, even if it is cut or damaged. */
static void check_inflated(const struct spy *spy, struct span body)
{
    static char room[MIB];
    for (int raw = 0; raw < 2; raw++) {
        z_stream stream = {.next_in = (Bytef *)body.ptr,
                           .avail_in = (uInt)body.len,
                           .next_out = (Bytef *)room,
                           .avail_out = sizeof room};
        CHECK(inflateInit2(&stream, raw ? -MAX_WBITS : ANY_HEADER) == Z_OK);
        inflate(&stream, Z_SYNC_FLUSH);
        check_text(spy, span_make(room, stream.total_out));
        inflateEnd(&stream);
    }
}

static void check_head(const struct spy *spy, const struct head *head)
{
    check_text(spy, head->reason);
    for (size_t i = 0; i < head->field_count; i++) {
        struct field field = head->fields[i];
        CHECK(field.name.len && span_all(field.name, ascii_is_tchar));
        CHECK(span_all(field.value, head_is_value_char) && !head_is_hop_field(field.name));
        check_text(spy, field.name);
        check_text(spy, field.value);
    }
}

static void check_body(const struct spy *spy)
{
    struct span body = buf_span(&spy->body);
    if (spy->is_switched) {
        AUTO_FRAMES struct frames frames = {0};
        frames_read(&frames, body);
        CHECK(!frames.is_malformed);
        check_text(spy, buf_span(&frames.data));
        check_text(spy, buf_span(&frames.control));
        return;
    }
    while (spy->is_enveloped && body.len) {
        size_t length = 0;
        take_byte(&body);
        for (int i = 0; i < 4; i++)
            length = length << 8 | take_byte(&body);
        check_text(spy, span_take(&body, length));
    }
    check_text(spy, body);
    if (spy->is_encoded)
        check_inflated(spy, body);
}

static struct spy *spy_of(const struct stream *stream)
{
    return CONTAINER_OF(stream->ops, struct spy, ops);
}

static void spy_write(struct stream *stream, const struct part *part)
{
    struct spy *spy = spy_of(stream);
    CHECK((!spy->has_end && spy->has_head == (part->kind != PART_HEAD)) ||
          (part->kind == PART_DATA && part->data.len == 0));
    if (part->head && !spy->has_head)
        spy->secrets = oracle_secrets_of(span_of(spy->host.name));
    if (part->head)
        check_head(spy, part->head);
    if (part->kind == PART_HEAD && part->head && !head_is_interim(part->head)) {
        spy->has_head = true;
        spy->is_switched = part->head->upgrade.len > 0;
        spy->is_enveloped = head_is_grpc_framed(part->head);
        spy->is_encoded = head_find(part->head, SPAN("Content-Encoding")) != NULL;
    }
    spy->has_end |= part->kind == PART_END;
    buf_add(&spy->body, part->data);
    if (part->ends_message && !spy->is_enveloped)
        buf_add_byte(&spy->body, '\n');
    wire_is_text &= !spy->is_opaque && !spy->is_switched && !spy->is_enveloped;
    wire_is_text &= !part->ends_message;
    spy->real->write(stream, part);
}

static void spy_close(struct stream *stream)
{
    struct spy *spy = spy_of(stream);
    if (!spy->is_opaque)
        check_body(spy);
    stream->ops = spy->real;
    stream_close(stream);
    buf_free(&spy->body);
    mem_free(spy);
}

void __wrap_exchange_start(const struct exchange_context *context, struct stream *client,
                           const struct request *request, struct failure *problem)
{
    struct spy *spy = NEW(struct spy);
    *spy = (struct spy){*client->ops, client->ops, request->target.host,
                        .is_opaque = request->target.scheme == SCHEME_TCP};
    /* On any other host, the same text is no secret. */
    wire_is_text &= oracle_has_secret(SPAN(SECRET), oracle_secrets_of(span_of(spy->host.name)));
    spy->ops.write = spy_write;
    spy->ops.close = spy_close;
    client->ops = &spy->ops;
    __real_exchange_start(context, client, request, problem);
}

void spy_open(bool expects_no_secret)
{
    is_watching = expects_no_secret;
    wire_is_text = true;
}

void spy_check(struct span wire)
{
    CHECK(!is_watching || !wire_is_text || !has_text(wire, SPAN(SECRET)));
}
