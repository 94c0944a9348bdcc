/* Bounds of the HTTP/2 codec that would take gigabytes, or another nghttp2, to reach from outside.
 */
#include "proxy/codec/http2.h"
#include "proxy/codec/http2_stream.h"
#include "tests/unit/unit.h"

static struct transport transport;

static struct http2 *new_link(void)
{
    return CONTAINER_OF(http2_new(&transport, CODEC_SERVES), struct http2, codec);
}

/* The window of a stream whose reader has kept up for a long time. */
static size_t widen(struct stream *stream)
{
    struct lane *lane = CONTAINER_OF(stream, struct lane, stream);
    for (int i = 0; i < 10; i++) {
        lane->in.read_since_growth = 1024 * MIB;
        buf_add_byte(&lane->in.data, 'x');
        assert_int_equal(stream_read(stream).kind, PART_DATA);
    }
    return lane->in.window;
}

TEST(windows_grow_to_4_mib_each_and_no_session_takes_more_than_it_leaves)
{
    static const size_t shares[] = {128 * MIB, 64 * MIB, 32 * MIB, 16 * MIB, 8 * MIB};
    struct http2 *links[COUNT_OF(shares)];
    struct stream *streams[COUNT_OF(shares)][100];

    for (int round = 0; round < 2; round++) {
        for (size_t s = 0; s < COUNT_OF(shares); s++) {
            size_t growth = 0;
            links[s] = new_link();
            links[s]->codec.session = s + 1;
            for (size_t i = 0; i < COUNT_OF(streams[s]); i++) {
                streams[s][i] = lane_attach(lane_new(links[s]));
                growth += widen(streams[s][i]) - WINDOW_FIRST;
            }
            assert_int_equal(widen(streams[s][0]), 4 * MIB);
            assert_int_equal(widen(streams[s][99]), WINDOW_FIRST);
            assert_int_equal(growth, shares[s]);
        }
        for (size_t s = 0; s < COUNT_OF(shares); s++) {
            for (size_t i = 0; i < COUNT_OF(streams[s]); i++)
                stream_close(streams[s][i]);
            links[s]->codec.ops->free(&links[s]->codec);
        }
    }
}

TEST(a_window_does_not_grow_while_its_reader_lags)
{
    struct http2 *link = new_link();
    struct lane *lane = lane_new(link);
    struct stream *stream = lane_attach(lane);

    lane->in.read_since_growth = 1024 * MIB;
    for (size_t i = 0; i < 40 * KIB; i++)
        buf_add_byte(&lane->in.data, 'x');
    assert_int_equal(stream_read(stream).kind, PART_DATA);
    assert_int_equal(lane->in.window, WINDOW_FIRST);
    assert_int_equal(stream_read(stream).kind, PART_DATA);
    assert_int_equal(lane->in.window, 2 * WINDOW_FIRST);
    stream_close(stream);
    link->codec.ops->free(&link->codec);
}

static bool feed(struct http2 *link, struct span bytes)
{
    return nghttp2_session_mem_recv(link->session, (const uint8_t *)bytes.ptr, bytes.len) >= 0;
}

/* Newer versions of nghttp2 stop at fewer, so the count is moved on by hand. */
TEST(a_head_has_32_continuation_frames_more_than_its_size_needs)
{
    const struct span continuation = SPAN("\0\0\0\x09\0\0\0\0\1");
    struct http2 *link = new_link();

    assert_true(feed(link, SPAN(NGHTTP2_CLIENT_MAGIC "\0\0\0\4\0\0\0\0\0")));
    assert_true(feed(link, SPAN("\0\0\0\1\0\0\0\0\1")));
    link->continuations = 128 / 16 + 31;
    assert_true(feed(link, continuation));
    assert_false(feed(link, continuation));
    link->codec.ops->free(&link->codec);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(windows_grow_to_4_mib_each_and_no_session_takes_more_than_it_leaves),
        cmocka_unit_test(a_window_does_not_grow_while_its_reader_lags),
        cmocka_unit_test(a_head_has_32_continuation_frames_more_than_its_size_needs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
