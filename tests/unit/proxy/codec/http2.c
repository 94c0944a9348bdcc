/* Bounds of the HTTP/2 codec that would take gigabytes, or another nghttp2, to reach from outside.
 */
#include "proxy/codec/codec.h"
#include "proxy/codec/http2_stream.h"
#include "tests/unit/unit.h"

static struct transport transport;

static struct http2 *new_conn(void)
{
    return CONTAINER_OF(http2_new(&transport, CODEC_SERVER), struct http2, codec);
}

/* The window of a stream whose reader has kept up for a long time. */
static size_t widen(struct stream *stream)
{
    struct http2_stream *h2 = CONTAINER_OF(stream, struct http2_stream, base);
    for (int i = 0; i < 10; i++) {
        h2->in.read_since_growth = 1024 * MIB;
        buf_add_byte(&h2->in.data, 'x');
        assert_int_equal(stream_read(stream).kind, PART_DATA);
    }
    return h2->in.window;
}

TEST(windows_grow_to_4_mib_each_and_no_session_takes_more_than_it_leaves)
{
    static const size_t shares[] = {128 * MIB, 64 * MIB, 32 * MIB, 16 * MIB, 8 * MIB};
    struct http2 *conns[COUNT_OF(shares)];
    struct stream *streams[COUNT_OF(shares)][100];

    for (int round = 0; round < 2; round++) {
        for (size_t s = 0; s < COUNT_OF(shares); s++) {
            size_t growth = 0;
            conns[s] = new_conn();
            conns[s]->codec.session = s + 1;
            for (size_t i = 0; i < COUNT_OF(streams[s]); i++) {
                streams[s][i] = http2_stream_attach(http2_stream_new(conns[s]));
                growth += widen(streams[s][i]) - WINDOW_INITIAL;
            }
            assert_int_equal(widen(streams[s][0]), 4 * MIB);
            assert_int_equal(widen(streams[s][99]), WINDOW_INITIAL);
            assert_int_equal(growth, shares[s]);
        }
        for (size_t s = 0; s < COUNT_OF(shares); s++) {
            for (size_t i = 0; i < COUNT_OF(streams[s]); i++)
                stream_close(streams[s][i]);
            conns[s]->codec.ops->free(&conns[s]->codec);
        }
    }
}

TEST(a_window_does_not_grow_while_its_reader_lags)
{
    struct http2 *conn = new_conn();
    struct http2_stream *h2 = http2_stream_new(conn);
    struct stream *stream = http2_stream_attach(h2);

    h2->in.read_since_growth = 1024 * MIB;
    for (size_t i = 0; i < 40 * KIB; i++)
        buf_add_byte(&h2->in.data, 'x');
    assert_int_equal(stream_read(stream).kind, PART_DATA);
    assert_int_equal(h2->in.window, WINDOW_INITIAL);
    assert_int_equal(stream_read(stream).kind, PART_DATA);
    assert_int_equal(h2->in.window, 2 * WINDOW_INITIAL);
    stream_close(stream);
    conn->codec.ops->free(&conn->codec);
}

static bool feed(struct http2 *conn, struct span bytes)
{
    return nghttp2_session_mem_recv(conn->session, (const uint8_t *)bytes.ptr, bytes.len) >= 0;
}

/* Newer versions of nghttp2 stop at fewer, so the count is moved on by hand. */
TEST(a_head_has_32_continuation_frames_more_than_its_size_needs)
{
    const struct span continuation = SPAN("\0\0\0\x09\0\0\0\0\1");
    struct http2 *conn = new_conn();

    assert_true(feed(conn, SPAN(NGHTTP2_CLIENT_MAGIC "\0\0\0\4\0\0\0\0\0")));
    assert_true(feed(conn, SPAN("\0\0\0\1\0\0\0\0\1")));
    conn->continuations = 128 / 16 + 31;
    assert_true(feed(conn, continuation));
    assert_false(feed(conn, continuation));
    conn->codec.ops->free(&conn->codec);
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
