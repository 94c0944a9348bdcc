/* Framed and compressed responses are scrubbed the same however their bytes are split. */
#include <brotli/encode.h>
#include <zstd.h>

#include "proxy/exchange/response_filters.h"
#include "proxy/filter/inflater.h"
#include "proxy/scrub/framing/framing.h"
#include "tests/unit/proxy/scrub/model.h"
#include "tests/unit/unit.h"

#define SECRET "sk-made-up-0123456789"
#define STARS "*********************"
#define ROUNDS 200

static struct scrub_set *set;

/* Plays an upstream: a head, `bytes` in random pieces, and an end. */
struct source {
    struct filter filter;
    struct head *head;
    struct span bytes;
    uint64_t *seed;
};

static struct part read_source(struct filter *filter)
{
    struct source *self = CONTAINER_OF(filter, struct source, filter);
    if (self->head)
        return (struct part){.kind = PART_HEAD, .head = TAKE(self->head)};
    size_t most = (size_t)1 << pick(self->seed, 12);
    struct span piece = span_take(&self->bytes, 1 + pick(self->seed, most));
    return (struct part){.kind = piece.len ? PART_DATA : PART_END, .data = piece};
}

static void add_field(struct head *head, const char *name, const char *value)
{
    struct span kept = head_copy_bytes(head, span_of(name));
    head_add(head, kept, head_copy_bytes(head, span_of(value)));
}

/* Takes `response`. True if it ends well. */
static bool pass(struct buf *out, struct head *response, struct span bytes, uint64_t *seed)
{
    AUTO(head_free_at) struct head *asked = head_new();
    struct source source = {{.read = read_source}, response, bytes, seed};
    struct scrubbing scrubbing = {{set}};
    struct inspection inspection = {.request = &(struct request){.head = asked}};
    struct part part;

    response->has_body = true;
    asked->upgrade = response->upgrade;
    add_field(asked, "Sec-WebSocket-Key", "dGhlIHNhbXBsZSBub25jZQ=="); /* RFC 6455 1.3 */
    struct filter *top = response_filters_add(&source.filter, &inspection,
                                              &(struct message_lease){.scrub = true}, &scrubbing);
    do {
        part = filter_read(top);
        buf_add(out, part.data);
        head_free(part.head);
    } while (part.kind != PART_END && part.kind != PART_ERROR);
    filter_free(top);
    return part.kind == PART_END;
}

/* Adds random text, and to `clean` what it must become. */
static void make_text(struct buf *text, struct buf *clean, uint64_t *seed)
{
    static const char *const words[] = {SECRET, "sk-made", " ", "word", "\xff\n"};
    for (size_t count = pick(seed, pick(seed, 50) ? 8 : 20000); count; count--) {
        size_t word = pick(seed, COUNT_OF(words));
        buf_add_text(text, words[word]);
        buf_add_text(clean, word ? words[word] : STARS);
    }
}

static void add_length(struct buf *out, size_t size, uint64_t length)
{
    while (size--)
        buf_add_byte(out, (char)(length >> (8 * size)));
}

static struct head *grpc_head(const char *coding)
{
    struct head *head = head_new_response(200);
    add_field(head, "content-type", "application/grpc+proto");
    add_field(head, "grpc-encoding", coding);
    return head;
}

static void add_message(struct buf *out, struct span text, bool is_compressed)
{
    AUTO_BUF struct buf packed = {0};
    if (is_compressed) {
        uLongf size = compressBound(text.len);
        Bytef *room = (Bytef *)buf_reserve(&packed, size);
        assert_int_equal(compress2(room, &size, (const Bytef *)text.ptr, text.len, 1), Z_OK);
        text = span_make(room, size);
    }
    buf_add_byte(out, (char)is_compressed);
    add_length(out, 4, text.len);
    buf_add(out, text);
}

TEST(the_trailers_of_grpc_web_may_follow_a_message_at_once)
{
    struct span wire = SPAN("\0\0\0\0\2hi\x80\0\0\0\17grpc-status:0\r\n");
    for (uint64_t round = 0, seed = 1; round < 20; round++) {
        AUTO_BUF struct buf out = {0};
        assert_true(pass(&out, grpc_head("identity"), wire, &seed));
        assert_true(span_equal(buf_span(&out), wire));
    }
}

TEST(grpc_messages_come_out_whole_plain_and_scrubbed)
{
    for (uint64_t round = 0, seed = 1; round < ROUNDS; round++) {
        AUTO_BUF struct buf wire = {0};
        AUTO_BUF struct buf expected = {0};
        AUTO_BUF struct buf out = {0};
        for (size_t count = pick(&seed, 6); count; count--) {
            AUTO_BUF struct buf text = {0};
            AUTO_BUF struct buf clean = {0};
            make_text(&text, &clean, &seed);
            add_message(&wire, buf_span(&text), pick(&seed, 2));
            add_message(&expected, buf_span(&clean), false);
        }
        assert_true(pass(&out, grpc_head("deflate"), buf_span(&wire), &seed));
        assert_true(span_equal(buf_span(&out), buf_span(&expected)));
    }
}

TEST(a_grpc_message_that_cannot_be_checked_is_an_error)
{
    static const struct {
        const char *coding;
        struct span bytes;
    } cases[] = {
        {"snappy", SPAN_INIT("\1\0\0\0\1x")},  {"identity", SPAN_INIT("\1\0\0\0\1x")},
        {"gzip", SPAN_INIT("\1\0\0\0\4junk")}, {"gzip", SPAN_INIT("\1\0\0\0\2\x1f\x8b")},
        {"gzip", SPAN_INIT("\4\0\0\0\0")},     {"gzip", SPAN_INIT("\0\0\0")},
        {"gzip", SPAN_INIT("\0\0\0\0\2x")},
    };
    for (uint64_t round = 0, seed = 2; round < ROUNDS; round++) {
        AUTO_BUF struct buf out = {0};
        size_t i = round % COUNT_OF(cases);
        assert_false(pass(&out, grpc_head(cases[i].coding), cases[i].bytes, &seed));
    }
}

TEST(a_compressed_grpc_message_has_a_largest_size)
{
    AUTO_FREE char *zeros = mem_array(64 * MIB + 1, 1);
    AUTO_BUF struct buf wire = {0};
    AUTO_BUF struct buf out = {0};
    add_message(&wire, span_make(zeros, 64 * MIB + 1), true);
    assert_false(pass(&out, grpc_head("deflate"), buf_span(&wire), &(uint64_t){3}));
    assert_int_equal(buf_len(&out), 0);
}

static struct head *switch_head(void)
{
    struct head *head = head_new_response(101);
    head->upgrade = SPAN("websocket");
    add_field(head, "Sec-WebSocket-Accept", "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=");
    return head;
}

static void add_frame(struct buf *out, unsigned first_byte, struct span payload)
{
    size_t size = payload.len < 126 ? 0 : payload.len < 65536 ? 2 : 8;
    buf_add_byte(out, (char)first_byte);
    buf_add_byte(out, (char)(size == 0 ? payload.len : size == 2 ? 126 : 127));
    add_length(out, size, payload.len);
    buf_add(out, payload);
}

/* Writes each message as "<OPCODE:TEXT>", and returns the number of scrubbed pings. */
static size_t join_frames(struct buf *messages, struct span frames)
{
    size_t pings = 0;
    while (frames.len) {
        const unsigned char *header = (const unsigned char *)span_take(&frames, 2).ptr;
        size_t size = header[1] == 127 ? 8 : header[1] == 126 ? 2 : 0;
        size_t length = size ? 0 : header[1];
        while (size--)
            length = length << 8 | (unsigned char)*span_take(&frames, 1).ptr;
        struct span payload = span_take(&frames, length);
        if (header[0] == 0x89) {
            pings += span_equal(payload, SPAN(STARS));
            continue;
        }
        if (header[0] & 0x7f)
            buf_printf(messages, "<%d:", header[0] & 0x7f);
        buf_add(messages, payload);
        buf_add_text(messages, header[0] & 0x80 ? ">" : "");
    }
    return pings;
}

/* Returns the number of pings that it put between them. */
static size_t add_fragments(struct buf *wire, unsigned opcode, struct span text, uint64_t *seed)
{
    size_t pings = 0;
    for (; pick(seed, 3); opcode = 0, pings++) {
        add_frame(wire, opcode, span_take(&text, pick(seed, text.len + 1)));
        add_frame(wire, 0x89, SPAN(SECRET));
    }
    add_frame(wire, 0x80 | opcode, text);
    return pings;
}

TEST(websocket_messages_are_scrubbed_across_any_fragments)
{
    for (uint64_t round = 0, seed = 4; round < ROUNDS; round++) {
        AUTO_BUF struct buf wire = {0};
        AUTO_BUF struct buf expected = {0};
        AUTO_BUF struct buf out = {0};
        AUTO_BUF struct buf messages = {0};
        size_t pings = 0;
        for (size_t count = pick(&seed, 6); count; count--) {
            AUTO_BUF struct buf text = {0};
            unsigned opcode = 1 + (unsigned)pick(&seed, 2);
            buf_printf(&expected, "<%u:", opcode);
            make_text(&text, &expected, &seed);
            buf_add_byte(&expected, '>');
            pings += add_fragments(&wire, opcode, buf_span(&text), &seed);
        }
        assert_true(pass(&out, switch_head(), buf_span(&wire), &seed));
        assert_int_equal(join_frames(&messages, buf_span(&out)), pings);
        assert_true(span_equal(buf_span(&messages), buf_span(&expected)));
    }
}

TEST(a_malformed_frame_is_an_error_after_the_frames_before_it)
{
    static const struct span frames[] = {
        SPAN_INIT("\xc1\0"),         /* compressed */
        SPAN_INIT("\x81\x80mask"),   /* masked */
        SPAN_INIT("\x83\0"),         /* an unknown opcode */
        SPAN_INIT("\x80\0"),         /* continues nothing */
        SPAN_INIT("\1\0\x81\0"),     /* begins inside another */
        SPAN_INIT("\x09\0"),         /* a fragment of a ping */
        SPAN_INIT("\x89\x7e\0\x7e"), /* a long ping */
    };
    for (uint64_t round = 0, seed = 5; round < ROUNDS; round++) {
        AUTO_BUF struct buf wire = {0};
        AUTO_BUF struct buf out = {0};
        add_frame(&wire, 0x81, SPAN("good"));
        buf_add(&wire, frames[round % COUNT_OF(frames)]);
        assert_false(pass(&out, switch_head(), buf_span(&wire), &seed));
        assert_span(buf_span(&out), "\x81\4good");
    }
}

/* Gives all of its bytes at once, and then falls silent. */
static struct part read_and_stall(struct filter *filter)
{
    struct source *self = CONTAINER_OF(filter, struct source, filter);
    if (self->head)
        return (struct part){.kind = PART_HEAD, .head = TAKE(self->head)};
    struct span all = span_take(&self->bytes, self->bytes.len);
    return (struct part){.kind = all.len ? PART_DATA : PART_NONE, .data = all};
}

/* Whether the session has less than 4 MiB of its quota in use. */
static bool is_nearly_uncharged(const struct filter *filter)
{
    struct charge rest = {0};
    bool has_room = filter_charge(filter, &rest, memory_quota() - 4 * MIB, &(struct part){0});
    memory_release(&rest);
    return has_room;
}

TEST(a_quiet_grpc_stream_is_not_charged_for_its_last_message)
{
    AUTO_FREE char *zeros = mem_array(8 * MIB, 1);
    AUTO_BUF struct buf wire = {0};
    add_message(&wire, span_make(zeros, 8 * MIB), true);
    struct source source = {
        {.read = read_and_stall, .session = 1}, grpc_head("deflate"), buf_span(&wire)};
    source.head->has_body = true;
    struct filter *top = filter_grpc(&source.filter);
    size_t given = 0;
    bool was_charged = false;

    for (struct part part; (part = filter_read(top)).kind != PART_NONE; given += part.data.len) {
        head_free(part.head);
        was_charged |= !is_nearly_uncharged(top);
    }
    assert_int_equal(given, 5 + 8 * MIB);
    assert_true(was_charged);
    assert_true(is_nearly_uncharged(top));
    filter_free(top);
}

static const char *const codings[] = {"gzip", "deflate", "br", "zstd"};

static void add_packed(struct buf *out, size_t coding, struct span text, int level)
{
    size_t size = 2 * text.len + KIB;
    uint8_t *room = (uint8_t *)buf_reserve(out, size);
    const uint8_t *bytes = (const uint8_t *)text.ptr;
    if (coding == 3) {
        size = ZSTD_compress(room, size, bytes, text.len, level);
    } else if (coding == 2) {
        assert_true(
            BrotliEncoderCompress(level, 18, BROTLI_MODE_GENERIC, text.len, bytes, &size, room));
    } else {
        z_stream zlib = {bytes, (uInt)text.len, .next_out = room, .avail_out = (uInt)size};
        assert_int_equal(deflateInit2(&zlib, level, Z_DEFLATED, coding ? 15 : 31, 8, 0), Z_OK);
        assert_int_equal(deflate(&zlib, Z_FINISH), Z_STREAM_END);
        size = zlib.total_out;
        deflateEnd(&zlib);
    }
    buf_commit(out, size);
}

static struct head *coded_head(const char *coding)
{
    struct head *head = head_new_response(200);
    add_field(head, "Content-Encoding", coding);
    return head;
}

/* Words, or with `is_noise` bytes that no compressor shortens, so that literals stay readable. */
static void add_filler(struct buf *text, size_t size, bool is_noise, uint64_t *seed)
{
    static const char *const words[] = {"sk-made-up-", "sk", " ", "word", "\n", "0123456789"};
    for (size += buf_len(text); buf_len(text) < size;) {
        if (is_noise)
            buf_add_byte(text, (char)(0x80 | pick(seed, 128)));
        else
            buf_printf(text, "%s.", PICK_FROM(seed, words));
    }
}

TEST(a_compressed_body_with_no_secret_comes_out_as_it_came)
{
    for (uint64_t round = 0, seed = 1; round < ROUNDS; round++) {
        AUTO_BUF struct buf wire = {0}, label = {0}, out = {0};
        add_filler(&wire, pick(&seed, round % 20 ? 3000 : 400000), pick(&seed, 2), &seed);
        for (size_t layers = 1 + pick(&seed, 6) / 4 + pick(&seed, 6) / 5; layers; layers--) {
            AUTO_BUF struct buf text = wire;
            size_t coding = pick(&seed, COUNT_OF(codings));
            struct span rest = buf_span(&text);
            wire = (struct buf){0};
            if (coding == 0 || coding == 3) /* these may have several members */
                add_packed(&wire, coding, span_take(&rest, pick(&seed, 2000)), 1);
            add_packed(&wire, coding, rest, (int)pick(&seed, 4));
            buf_printf(&label, "%s, ", codings[coding]);
        }
        assert_true(pass(&out, coded_head(buf_text(&label)), buf_span(&wire), &seed));
        assert_true(span_equal(buf_span(&out), buf_span(&wire)));
    }
}

/* What was let through is searched as it is, and as far as it can be decoded. */
static void assert_holds_no_start_of_secret(struct span wire, size_t coding)
{
    struct inflater inflater = {.coding = inflater_coding_named(span_of(codings[coding]))};
    AUTO_BUF struct buf text = {0};
    buf_add(&inflater.in, wire);
    while (inflater_has_work(&inflater))
        assert_true(inflater_step(&inflater, &text));
    inflater_free(&inflater);
    assert_int_equal(span_search(buf_span(&text), SPAN("(s")), buf_len(&text));
    assert_int_equal(span_search(wire, SPAN("(sk")), wire.len);
}

TEST(p1_no_part_of_a_compressed_secret_comes_out)
{
    size_t given = 0;
    for (uint64_t round = 0, seed = 2; round < 2 * ROUNDS; round++) {
        AUTO_BUF struct buf text = {0}, wire = {0}, out = {0};
        size_t coding = round % COUNT_OF(codings);
        bool is_noise = pick(&seed, 2);
        add_filler(&text, pick(&seed, pick(&seed, 8) ? 300 : 300000), is_noise, &seed);
        buf_add_text(&text, "(" SECRET);
        add_filler(&text, pick(&seed, 300), is_noise, &seed);
        add_packed(&wire, coding, buf_span(&text), (int)pick(&seed, 4));

        assert_false(pass(&out, coded_head(codings[coding]), buf_span(&wire), &seed));
        assert_true(span_starts_with(buf_span(&wire), buf_span(&out)));
        assert_holds_no_start_of_secret(buf_span(&out), coding);
        given += buf_len(&out);
    }
    assert_true(given > MIB); /* what comes before it does stream */
}

TEST(p1_a_zstd_block_is_not_given_before_it_is_whole)
{
    uint64_t seed = 3;
    AUTO_BUF struct buf text = {0}, wire = {0};
    add_filler(&text, 300000, false, &seed);
    add_packed(&wire, 3, buf_span(&text), 1);

    /* RFC 8878 3.1.1: the frame's header has 9 bytes here, and each block's has 3. */
    for (int round = 0; round < 20; round++) {
        struct inflater inflater = {.coding = CODING_ZSTD};
        size_t block_end = 9;
        for (struct span rest = buf_span(&wire); rest.len;) {
            AUTO_BUF struct buf out = {0};
            buf_add(&inflater.in, span_take(&rest, 1 + pick(&seed, 20000)));
            while (inflater_has_work(&inflater))
                assert_true(inflater_step(&inflater, &out));
            while (inflater.flushed > block_end + 3 || (block_end == 9 && inflater.flushed)) {
                const uint8_t *header = (const uint8_t *)buf_bytes(&wire) + block_end;
                block_end += 3 + ((header[0] | header[1] << 8 | (size_t)header[2] << 16) >> 3);
            }
            assert_true(inflater.flushed == 0 || inflater.flushed >= block_end);
        }
        assert_int_equal(inflater.flushed, buf_len(&wire));
        inflater_free(&inflater);
        assert_int_equal(inflater.memory, 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_trailers_of_grpc_web_may_follow_a_message_at_once),
        cmocka_unit_test(grpc_messages_come_out_whole_plain_and_scrubbed),
        cmocka_unit_test(a_grpc_message_that_cannot_be_checked_is_an_error),
        cmocka_unit_test(a_compressed_grpc_message_has_a_largest_size),
        cmocka_unit_test(websocket_messages_are_scrubbed_across_any_fragments),
        cmocka_unit_test(a_malformed_frame_is_an_error_after_the_frames_before_it),
        cmocka_unit_test(a_quiet_grpc_stream_is_not_charged_for_its_last_message),
        cmocka_unit_test(a_compressed_body_with_no_secret_comes_out_as_it_came),
        cmocka_unit_test(p1_no_part_of_a_compressed_secret_comes_out),
        cmocka_unit_test(p1_a_zstd_block_is_not_given_before_it_is_whole),
    };
    set = scrub_set_new();
    if (!add_to_set(set, 1, SPAN(SECRET)))
        return 1;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
