/* UTF-8 and UTF-16. */
#include "common/text.h"

#include "tests/unit/unit.h"

TEST(every_character_survives_encoding)
{
    for (uint32_t code = 0; code <= 0x10ffff; code += code < 0x11000 ? 1 : 257) {
        char bytes[UTF8_MAX];
        struct span text = span_make(bytes, utf8_write(bytes, code));
        uint32_t again;
        bool is_surrogate = utf16_is_high(code) || utf16_is_low(code);
        assert_int_equal(utf8_take(&text, &again), !is_surrogate);
        assert_true(is_surrogate || (again == code && text.len == 0));
    }
}

TEST(bad_utf8_is_taken_a_byte_at_a_time)
{
    static const char *const bad[] = {"\x80",     "\xc0\xaf",         "\xe0\x80\xaf",
                                      "\xe2\x82", "\xf4\x90\x80\x80", "\xf8\x88\x80\x80\x80"};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        struct span text = span_of(bad[i]);
        uint32_t code;
        assert_false(utf8_take(&text, &code));
        assert_int_equal(text.len, strlen(bad[i]) - 1);
    }
}

TEST(utf16_needs_whole_pairs)
{
    static const struct {
        struct span bytes;
        bool is_big_endian;
        uint32_t code; /* 0 if it is not valid */
    } cases[] = {
        {SPAN_INIT("\xe9\x00"), false, 0xe9},
        {SPAN_INIT("\x3d\xd8\x11\xdd"), false, 0x1f511},
        {SPAN_INIT("\xd8\x3d\xdd\x11"), true, 0x1f511},
        {SPAN_INIT("\xd8\x3d\x00\x41"), true},
        {SPAN_INIT("\xdd\x11\xdd\x11"), true},
        {SPAN_INIT("\xd8\x3d\xdd"), true},
        {SPAN_INIT("A"), false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct span text = cases[i].bytes;
        uint32_t code;
        assert_int_equal(utf16_take(&text, cases[i].is_big_endian, &code) ? code : 0,
                         cases[i].code);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_character_survives_encoding),
        cmocka_unit_test(bad_utf8_is_taken_a_byte_at_a_time),
        cmocka_unit_test(utf16_needs_whole_pairs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
