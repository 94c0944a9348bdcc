/* Durations, sizes and numbers. */
#include "common/quantity.h"

#include "tests/unit/unit.h"

TEST(quantities_are_read_as_people_write_them)
{
    static const struct {
        const char *text;
        int64_t duration, size, number; /* -1 where it is refused */
    } cases[] = {
        {"90", 90000, 90, 90},
        {"500ms", 500, -1, -1},
        {" 1.5 H ", 5400000, -1, -1},
        {"1h30m", 5400000, -1, -1},
        {"2 days", 172800000, -1, -1},
        {"2M", 120000, 2097152, -1},
        {"1.5KiB", -1, 1536, -1},
        {"4 gb", -1, 4294967296, -1},
        {"10,000", -1, -1, 10000},
        {"1_000_000", -1, -1, 1000000},
        {"1,5", -1, -1, -1},
        {"1h30", -1, -1, -1},
        {"1 2", -1, -1, -1},
        {"", -1, -1, -1},
        {"-1", -1, -1, -1},
        {"h", -1, -1, -1},
        {"1.s", -1, -1, -1},
        {"99999d", -1, -1, -1},
        {"99999999999999999999", -1, -1, -1},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct span text = span_of(cases[i].text);
        struct error err;
        int64_t duration;
        uint64_t value;
        assert_int_equal(quantity_parse_duration(text, &duration, &err) ? duration : -1,
                         cases[i].duration);
        assert_int_equal(quantity_parse_size(text, &value, &err) ? (int64_t)value : -1,
                         cases[i].size);
        assert_int_equal(quantity_parse_number(text, &value, &err) ? (int64_t)value : -1,
                         cases[i].number);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(quantities_are_read_as_people_write_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
