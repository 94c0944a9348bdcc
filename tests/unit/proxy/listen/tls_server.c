#include "proxy/listen/tls_server.h"
#include "certs/ca.h"
#include "tests/unit/unit.h"

#define MINUTE (60 * CLOCK_SECOND)

static struct error err;
static struct ca *ca;
static struct buf key;
static uint64_t session = 1;

static int set_up(void **state)
{
    (void)state;
    tls_server_init(&key);
    ca = ca_new(clock_wall() - 30 * CA_DAY, &err);
    return ca == NULL;
}

static struct host numbered(size_t number)
{
    struct host host;
    AUTO_FREE char *name = mem_format("host%zu.test", number);
    assert_true(host_parse(&host, span_of(name), &err));
    return host;
}

static void add(size_t number, int64_t age)
{
    struct host host = numbered(number);
    AUTO_BUF struct buf der = {0};
    assert_true(ca_sign(ca, buf_span(&key), span_of(host.name), clock_wall() - age, &der, &err));
    X509 *leaf = leaf_cache_add(&host, buf_span(&der), session);
    assert_non_null(leaf);
    X509_free(leaf);
}

static bool has(size_t number)
{
    struct host host = numbered(number);
    X509 *leaf = leaf_cache_find(&host);
    bool is_found = leaf != NULL;
    X509_free(leaf);
    return is_found;
}

TEST(a_leaf_is_not_used_in_its_last_hour_or_before_its_time)
{
    add(0, CA_LEAF_LIFETIME - 70 * MINUTE);
    assert_true(has(0));
    add(0, CA_LEAF_LIFETIME - 50 * MINUTE);
    assert_false(has(0));
    add(0, -3 * CA_DAY);
    assert_false(has(0));
    add(0, 0);
    assert_true(has(0));
}

TEST(a_full_cache_drops_the_leaf_that_was_used_longest_ago)
{
    for (size_t i = 0; i < LEAF_CACHE_MAX; i++)
        add(i, 0);
    assert_true(has(0));
    add(LEAF_CACHE_MAX, 0);
    for (size_t i = 0; i <= LEAF_CACHE_MAX; i++)
        assert_int_equal(has(i), i != 1);
}

TEST(one_session_does_not_drive_out_the_leaves_of_another)
{
    for (size_t i = 0; i < LEAF_CACHE_MAX; i++)
        add(i, 0);
    session = 2;
    add(LEAF_CACHE_MAX, 0);
    session = 1;
    for (size_t i = 1; i <= LEAF_CACHE_MAX; i++)
        add(LEAF_CACHE_MAX + i, 0);
    assert_true(has(LEAF_CACHE_MAX));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_leaf_is_not_used_in_its_last_hour_or_before_its_time),
        cmocka_unit_test(a_full_cache_drops_the_leaf_that_was_used_longest_ago),
        cmocka_unit_test(one_session_does_not_drive_out_the_leaves_of_another),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
