/* The memory that filters hold counts against their session's quota. */
#include "proxy/filter/hold.h"

#include "tests/unit/unit.h"

/* Grows a charge a MiB at a time until it is refused, and gives it the last size that was not. */
static size_t take_all(struct charge *charge, uint64_t session)
{
    struct filter bottom = {.session = session};
    const struct filter top = {.below = &bottom};
    struct part error = {0};
    size_t size = 0;

    while (size < 8192 && filter_charge(&top, charge, (size + 1) * MIB, &error))
        size++;
    assert_int_equal(error.refusal, REFUSAL_RATE_LIMITED);
    assert_true(filter_charge(&top, charge, size * MIB, &error));
    return size;
}

TEST(a_session_has_a_quota_of_memory)
{
    static const size_t shares[] = {512, 512, 512, 256, 128, 64, 32, 16};
    struct charge charges[COUNT_OF(shares)] = {0};

    for (size_t i = 0; i < COUNT_OF(shares); i++)
        assert_int_equal(take_all(&charges[i], i + 1), shares[i]);
    /* The last session has shrunk the quota, so the earlier ones are over it. */
    assert_true(memory_is_over(1) && !memory_is_over(COUNT_OF(shares)));
    for (size_t i = 0; i < COUNT_OF(shares); i++)
        memory_release(&charges[i]);
    assert_int_equal(take_all(&charges[0], COUNT_OF(shares)), 512);
    memory_release(&charges[0]);
}

struct source {
    struct filter filter;
    struct span bytes;
};

/* Gives all of its bytes at once, and then falls silent. */
static struct part read_and_stall(struct filter *filter)
{
    struct source *self = CONTAINER_OF(filter, struct source, filter);
    return self->bytes.len ? part_data(span_take(&self->bytes, SIZE_MAX)) : PART_WAIT;
}

TEST(a_hold_is_charged_for_all_that_it_keeps)
{
    AUTO_FREE char *zeros = mem_array(8 * MIB, 1);
    struct source source = {{.read = read_and_stall}, span_make(zeros, 8 * MIB)};
    struct hold hold = {0};
    struct part part;

    buf_reserve(&hold.body, 9 * MIB);
    buf_add_byte(&hold.body, 'x');
    assert_true(hold_fill(&hold, &source.filter, 1, &part));
    buf_consume(&hold.body, 8 * MIB);
    source.bytes = SPAN("x");
    assert_true(hold_fill(&hold, &source.filter, 1, &part));
    assert_in_range(hold.body.dirty, 0, hold.charge.size + MEMORY_GRAIN);

    /* A stream that has passed on a large event pays nothing for it afterwards. */
    source.bytes = span_make(zeros, 8 * MIB);
    assert_true(hold_fill(&hold, &source.filter, 2, &part));
    buf_consume(&hold.body, SIZE_MAX);
    assert_false(hold_fill(&hold, &source.filter, 0, &part));
    assert_int_equal(hold.body.size + hold.charge.size, 0);
    hold_free(&hold);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_session_has_a_quota_of_memory),
        cmocka_unit_test(a_hold_is_charged_for_all_that_it_keeps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
