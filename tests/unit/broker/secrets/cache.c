/* Which values stay concealed, and how long an input serves. */
#include "broker/authz/secret_leases.h"
#include "broker/secrets/sources/source.h"
#include "common/secret.h"
#include "tests/unit/broker/fixture.h"

#define COUNT_MAX (HELD_SIZE_MAX / HELD_SIZE_LEAST)

static struct cached_secret *used_holding(void)
{
    get("add.test/", NULL);
    return secret_cache_holding(&rig.broker->keyring, "added");
}

/* As a reload can, it goes past the pace. */
static void fill(struct held_secret *held)
{
    struct error err;
    while (held->earlier_count < COUNT_MAX - 1) {
        AUTO_FREE char *key = mem_format(KEY "-%zu", held->earlier_count);
        held_replace(held, secure_dup(span_of(key), &err));
        held_conceal(&rig.broker->keyring.scrubber, held, NULL, NULL);
    }
    held->paid_until = 0;
}

static void rotate(size_t number)
{
    AUTO_FREE char *key = mem_format(KEY "-next-%zu", number);
    setenv("RIG_KEY", key, 1);
    rig_reload(204, POLICY);
}

static void values_come_at_a_bounded_pace(void **state)
{
    (void)state;
    struct cached_secret *holding = used_holding();
    for (size_t i = 0; i < COUNT_MAX / 2; i++) {
        rotate(i);
        assert_int_equal(rig.heard[MESSAGE_SCRUB_REMOVE], 0);
    }
    assert_in_range(holding->secret.earlier_count, COUNT_MAX / 4, COUNT_MAX / 3);
    assert_non_null(strstr(holding->complaint, "too often"));
    assert_int_equal(get("add.test/", NULL), REFUSAL_NONE);
    assert_non_null(strstr(buf_text(&rig.said), holding->secret.text));

    size_t count = holding->secret.earlier_count;
    rig_greet();
    assert_int_equal(rig.heard[MESSAGE_SCRUB_ADD], count + 1);
}

static void only_an_old_value_that_no_exchange_holds_makes_room(void **state)
{
    (void)state;
    struct cached_secret *holding = used_holding();
    struct held_secret *held = &holding->secret;
    fill(held);
    rotate(0);
    assert_non_null(strstr(holding->complaint, "must still be scrubbed"));
    assert_int_equal(held->earlier_count, COUNT_MAX - 1);

    /* The first two have grown old, and the open exchange has the first. */
    struct inflight *inflight = ledger_find(&rig.broker->ledger, rig.last_id);
    assert_in_range(inflight->leased_at, held->earlier[0].came_at, held->earlier[0].replaced_at);
    int64_t then = inflight->leased_at -= 2 * HELD_AGE_LEAST;
    held->earlier[0].came_at = held->earlier[0].replaced_at = then;
    held->earlier[1].came_at = held->earlier[1].replaced_at = then + 1;
    rotate(1);
    assert_string_equal(held->text, KEY "-next-1");
    assert_string_equal(held->earlier[0].text, KEY);
    assert_string_equal(held->earlier[1].text, KEY "-1");
    rotate(2);
    assert_string_equal(held->text, KEY "-next-1");
}

static void a_files_grace_runs_from_when_it_was_last_seen(void **state)
{
    (void)state;
    AUTO_FREE char *path = state_path(rig.directory, "key");
    rig_write(path, KEY);
    rig_reload(204,
               "version: 1\n"
               "credentials: {added: {from: 'file:key', hosts: [add.test], add: 'X: {secret}'}}\n"
               "agents: {coder: {credentials: [added], allow: [add.test]}}\n");
    struct feed *feed = used_holding()->feeds;
    int64_t soon = clock_steady() + SOURCE_LOCAL_GRACE / 2;
    int64_t late = soon + SOURCE_LOCAL_GRACE;

    assert_int_equal(unlink(path), 0);
    feed_look(feed, &rig.broker->keyring.sources, late);
    assert_true(feed_is_usable(feed, soon, soon));
    assert_false(feed_is_usable(feed, late, late));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(values_come_at_a_bounded_pace),
        RIG_TEST(only_an_old_value_that_no_exchange_holds_makes_room),
        RIG_TEST(a_files_grace_runs_from_when_it_was_last_seen),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
