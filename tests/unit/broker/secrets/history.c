/* P1: which values of a secret stay scrubbed. */
#include "broker/secrets/history.h"

#include "common/table.h"
#include "tests/unit/unit.h"

#define COUNT_MAX (HISTORY_SIZE_MAX / HISTORY_VALUE_SIZE_MIN)
#define HOSTS " api.test "
/* A little slower than the steady rate. */
#define INTERVAL (8 * CLOCK_SECOND)

static struct secret_history history;
static struct table scrubbed; /* the proxy's values, by id */
static char *last_hosts;
static struct error err;

static void on_add(void *context, uint64_t id, struct secret *value, struct span hosts)
{
    (void)context;
    mem_free(table_remove(&scrubbed, TABLE_KEY(id)));
    table_put(&scrubbed, TABLE_KEY(id), span_dup(secret_reveal(value)));
    mem_free(last_hosts);
    last_hosts = span_dup(hosts);
}

static void on_remove(void *context, uint64_t id)
{
    (void)context;
    mem_free(table_remove(&scrubbed, TABLE_KEY(id)));
}

static int set_up(void **state)
{
    (void)state;
    static struct scrub_hooks hooks = {on_add, on_remove};
    history = (struct secret_history){&hooks};
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    secret_history_free(&history);
    table_free(&scrubbed, mem_free);
    mem_free(TAKE(last_hosts));
    return 0;
}

static bool rotate(size_t number, int64_t valid_until, int64_t now)
{
    AUTO_FREE char *text = mem_format("value-%zu", number);
    AUTO_SECRET struct secret *value = secret_new_unlocked(span_of(text));
    REQUIRE(secret_history_add(&history, value, valid_until, now, &err));
    secret_history_scrub(&history, HOSTS);
    return true;
}

static bool is_scrubbed(const char *text)
{
    struct table_cursor cursor = {0};
    for (const char *each; (each = table_next(&scrubbed, &cursor));) {
        if (strcmp(each, text) == 0)
            return true;
    }
    return false;
}

TEST(values_come_at_a_bounded_rate)
{
    size_t count = 0;
    while (count < COUNT_MAX && rotate(count, 0, 0))
        count++;
    assert_in_range(count, COUNT_MAX / 4, COUNT_MAX / 3);
    assert_non_null(strstr(err.text, "too often"));
    assert_int_equal(scrubbed.count, count);
    assert_true(rotate(count, 0, 2 * INTERVAL));

    table_free(&scrubbed, mem_free);
    secret_history_announce(&history);
    assert_int_equal(scrubbed.count, count + 1);
}

TEST(only_an_old_value_that_is_neither_leased_nor_valid_makes_room)
{
    int64_t now = 0;
    assert_true(rotate(0, 0, now));
    uint64_t leased = history.current.version;
    history.current.leases++;
    assert_true(rotate(1, INT64_MAX, now));
    for (size_t i = 2; i <= COUNT_MAX; i++)
        assert_true(rotate(i, 0, now += INTERVAL));
    assert_true(is_scrubbed("value-0") && is_scrubbed("value-1") && is_scrubbed("value-3"));
    assert_false(is_scrubbed("value-2"));

    secret_history_release(&history, leased);
    assert_true(rotate(COUNT_MAX + 1, 0, now + INTERVAL));
    assert_false(is_scrubbed("value-0"));
    assert_true(is_scrubbed("value-3"));
}

TEST(a_young_value_is_not_dropped_for_a_new_one)
{
    /* Reloads that change the source retire values at any rate. */
    for (size_t i = 0; i < COUNT_MAX; i++) {
        assert_true(rotate(i, 0, 0));
        secret_history_retire(&history, 0);
    }
    assert_false(rotate(COUNT_MAX, 0, HISTORY_AGE_MIN - 1));
    assert_non_null(strstr(err.text, "must still be scrubbed"));
    assert_int_equal(scrubbed.count, COUNT_MAX);
    assert_true(rotate(COUNT_MAX, 0, HISTORY_AGE_MIN));
}

TEST(a_valid_token_is_scrubbed_again_for_a_later_session)
{
    assert_true(rotate(0, 5, 0) && rotate(1, 100, 0) && rotate(2, 100, 0));
    secret_history_unscrub(&history, 10);
    assert_int_equal(scrubbed.count, 0);
    secret_history_scrub(&history, HOSTS);
    assert_true(!is_scrubbed("value-0") && is_scrubbed("value-1") && is_scrubbed("value-2"));
}

TEST(a_value_stays_scrubbed_on_a_host_that_it_has_lost)
{
    assert_true(rotate(0, 0, 0));
    secret_history_scrub(&history, " new.test ");
    assert_true(strstr(last_hosts, HOSTS) && strstr(last_hosts, " new.test "));
}

#define CASE(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(values_come_at_a_bounded_rate),
        CASE(only_an_old_value_that_is_neither_leased_nor_valid_makes_room),
        CASE(a_young_value_is_not_dropped_for_a_new_one),
        CASE(a_valid_token_is_scrubbed_again_for_a_later_session),
        CASE(a_value_stays_scrubbed_on_a_host_that_it_has_lost),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
