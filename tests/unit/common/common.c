#include <ctype.h>

#include "common/clock.h"
#include "common/encode.h"
#include "common/table.h"
#include "common/text.h"
#include "common/token.h"
#include "tests/unit/unit.h"

static void check(void (*convert)(struct buf *, struct span), const char *in, const char *expected)
{
    AUTO_BUF struct buf out = {0};
    convert(&out, span_of(in));
    assert_string_equal(buf_text(&out), expected);
}

TEST(text_stays_text)
{
    check(text_add_escaped, "a\x1b[2J\n\xc3\xa9\xff", "a\\x1b[2J\\x0a\xc3\xa9\\xff");
    check(text_add_escaped, "\xc2\x9b\xe2\x80\x8b", "\\xc2\\x9b\\xe2\\x80\\x8b");
    check(text_add_json, "\"\\\n\xf0\x9f\x94\x91\xc0\xaf",
          "\"\\\"\\\\\\u000a\\ud83d\\udd11\\ufffd\\ufffd\"");
    check(text_add_shell, "a-b/c", "a-b/c");
    check(text_add_shell, "it's $(x)", "'it'\\''s $(x)'");
    check(text_add_shell, "", "''");
}

TEST(encodings_round_trip)
{
    uint64_t seed = 4;
    for (size_t len = 0; len < 200; len++) {
        AUTO_BUF struct buf bytes = {0};
        AUTO_BUF struct buf text = {0};
        AUTO_BUF struct buf back = {0};
        while (buf_len(&bytes) < len)
            buf_add_byte(&bytes, (char)pick(&seed, 256));
        base64_encode(&text, buf_span(&bytes));
        assert_true(base64_decode(&back, buf_span(&text)));
        buf_clear(&text);
        percent_encode(&text, buf_span(&back));
        buf_clear(&back);
        percent_decode(&back, buf_span(&text));
        assert_true(span_equal(buf_span(&back), buf_span(&bytes)));
    }
    AUTO_BUF struct buf out = {0};
    assert_false(base64_decode(&out, SPAN("YQ==YQ==")));
    assert_false(base64_decode(&out, SPAN("Y")));
    check(base64url_encode, "\xfb\xff", "-_8");
}

TEST(tokens_are_found_and_masked)
{
    char text[] = "/a/pst_0123456789abcdefpst_0123456789abcdef/pst_short";
    assert_span(token_find(SPAN("Bearer sk-pst_0123456789abcdef!")), "sk-pst_0123456789abcdef");
    assert_span(token_find(SPAN("pst_short")), "");
    assert_span(token_find(SPAN("_st_0123456789abcdef p_0123456789abcdef pst")), "");
    assert_span(token_find(SPAN("a_b st_ pst_ pst_0123456789abcdef")), "pst_0123456789abcdef");
    token_mask(text, strlen(text));
    assert_string_equal(text, "/a/pst_*******************_****************/pst_short");

    char run[] = "pst_0123456789abcdef0123456789abcdefSHOWNpst_0123456789abcdef";
    token_mask(run, strlen(run));
    assert_string_equal(run, "pst_********************************SHOWNpst_****************");
}

TEST(classes_of_characters_are_those_of_the_standards)
{
    for (int c = 0; c <= UINT8_MAX; c++) {
        assert_int_equal(ascii_is_letter((char)c), isalpha(c) != 0);
        assert_int_equal(ascii_is_alnum((char)c), isalnum(c) != 0);
        assert_int_equal(ascii_is_tchar((char)c),
                         isalnum(c) || (c && strchr("!#$%&'*+-.^_`|~", c)));
    }
}

TEST(numbers_and_times_are_exact)
{
    AUTO_BUF struct buf text = {0};
    uint64_t number;
    int64_t wall;
    assert_false(span_to_number(SPAN("18446744073709551616"), UINT64_MAX, &number));
    assert_false(span_to_number(SPAN("11"), 10, &number));
    clock_format(&text, INT64_C(1893553445078));
    assert_string_equal(buf_text(&text), "2030-01-02T03:04:05.078Z");
    assert_true(clock_parse(buf_span(&text), &wall));
    assert_int_equal(wall, INT64_C(1893553445078));
}

TEST(a_time_reads_back_whatever_was_written_before_it)
{
    const int64_t midnight = INT64_C(1893542400000);
    /* On either side of midnight by turns, and ever further from it. */
    for (int64_t gap = 1, side = 1; gap < midnight; gap += gap / 7 + 1, side = -side) {
        AUTO_BUF struct buf text = {0};
        int64_t wall;
        clock_format(&text, midnight + side * gap);
        assert_true(clock_parse(buf_span(&text), &wall));
        assert_int_equal(wall, midnight + side * gap);
    }
}

TEST(a_buffer_is_a_queue_that_wipes_itself)
{
    AUTO_BUF struct buf queue = {0};
    uint64_t seed = 5;
    unsigned char next_in = 0;
    unsigned char next_out = 0;
    for (int round = 0; round < 2000; round++) {
        for (size_t count = pick(&seed, 300); count; count--)
            buf_add_byte(&queue, (char)next_in++);
        size_t taken = pick(&seed, buf_len(&queue) + 1);
        for (size_t i = 0; i < taken; i++)
            assert_int_equal((unsigned char)buf_bytes(&queue)[i], next_out++);
        buf_consume(&queue, taken);
    }
    size_t used = queue.dirty;
    buf_clear(&queue);
    for (size_t i = 0; i < used; i++)
        assert_int_equal(queue.data[i], 0);
}

TEST(a_table_agrees_with_an_array)
{
    static int values[500];
    bool is_in[COUNT_OF(values)] = {0};
    struct table table = {0};
    uint64_t seed = 6;
    for (int round = 0; round < 20000; round++) {
        size_t key = pick(&seed, COUNT_OF(values));
        bool puts = pick(&seed, 2);
        void *old = puts ? table_put(&table, TABLE_KEY(key), &values[key])
                         : table_remove(&table, TABLE_KEY(key));
        assert_ptr_equal(old, is_in[key] ? &values[key] : NULL);
        is_in[key] = puts;
    }
    struct table_cursor cursor = {0};
    for (const int *value; (value = table_next(&table, &cursor));) {
        size_t key = (size_t)(value - values);
        assert_true(is_in[key] && table_remove(&table, TABLE_KEY(key)));
    }
    assert_int_equal(table.count, 0);
    table_free(&table, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_stays_text),
        cmocka_unit_test(encodings_round_trip),
        cmocka_unit_test(tokens_are_found_and_masked),
        cmocka_unit_test(classes_of_characters_are_those_of_the_standards),
        cmocka_unit_test(numbers_and_times_are_exact),
        cmocka_unit_test(a_time_reads_back_whatever_was_written_before_it),
        cmocka_unit_test(a_buffer_is_a_queue_that_wipes_itself),
        cmocka_unit_test(a_table_agrees_with_an_array),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
