/* What one session may cost the broker. The tests give the time, so none of them waits. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/syscall.h>

#include "common/clock.h"
#include "tests/unit/broker/fixture.h"

#define HOUR (3600 * CLOCK_SECOND)

static pthread_t loop_thread;
static atomic_int syncs_on_loop, syncs_elsewhere;

/* Takes the place of the C library's. */
int fsync(int fd)
{
    *(pthread_equal(pthread_self(), loop_thread) ? &syncs_on_loop : &syncs_elsewhere) += 1;
    return (int)syscall(SYS_fsync, fd);
}

static struct allowance *allowance_in_use(void)
{
    return sessions_find(&rig.broker->sessions, span_of(json_text(rig.session, "id")))->allowance;
}

/* How many in a row it lets through at that time. */
static uint64_t count_admitted(typeof(allowance_admit) *admit, int64_t now)
{
    AUTO_DECISION struct decision ruling = {0};
    uint64_t count = 0;
    while (count < 1000000 && admit(allowance_in_use(), now, &ruling))
        count++;
    assert_int_equal(ruling.refusal, REFUSAL_RATE_LIMITED);
    return count;
}

static void the_rate_allows_a_burst_and_then_its_own_pace(void **state)
{
    (void)state;
    int64_t now = clock_steady();
    assert_int_equal(count_admitted(allowance_admit, now), 100000);
    assert_int_equal(count_admitted(allowance_admit, now + 1), 50);
    assert_int_equal(count_admitted(allowance_admit, now), 0);

    rig_reload(204, POLICY "limits: {rate: 4}\n");
    now += 24 * HOUR;
    assert_int_equal(count_admitted(allowance_admit, now), 8);
    assert_int_equal(count_admitted(allowance_admit, now + 125), 0);
    assert_int_equal(count_admitted(allowance_admit, now + 250), 1);
}

static void a_lower_rate_leaves_no_debt_from_the_higher(void **state)
{
    (void)state;
    int64_t now = clock_steady();
    assert_int_equal(count_admitted(allowance_admit, now), 100000);
    rig_reload(204, POLICY "limits: {rate: 4}\n");
    assert_int_equal(count_admitted(allowance_admit, now + 500), 2);
}

static void a_malformed_request_counts_and_keeps_its_own_refusal(void **state)
{
    (void)state;
    rig_reload(204, POLICY "limits: {rate: 1}\n");
    int64_t before = clock_steady();
    for (int i = 0; i < 3; i++) {
        struct message message = question("GET", "other.test/");
        message.authorize.problem = REFUSAL_BAD_REQUEST;
        message.authorize.problem_text = SPAN("malformed");
        assert_int_equal(ask(&message), REFUSAL_BAD_REQUEST);
        assert_string_equal(buf_text(&rig.said), "malformed|");
    }
    assert_true(count_admitted(allowance_admit, before) < 2);
}

static enum refusal connect_to(const char *host, bool wants_leaf)
{
    struct message_open open = {++rig.last_id, rig.caller, span_of(host), 443, wants_leaf};
    rig_send(&(struct message){MESSAGE_OPEN, .open = open});
    return rig.refusal;
}

static void leaves_are_paced(void **state)
{
    (void)state;
    int64_t later = clock_steady() + HOUR;
    assert_int_equal(count_admitted(allowance_admit_leaf, later), ALLOWANCE_LEAF_BURST);
    assert_int_equal(count_admitted(allowance_admit_leaf, later + 1000), ALLOWANCE_LEAF_RATE);
    assert_int_equal(connect_to("api.test", true), REFUSAL_RATE_LIMITED);
    assert_int_equal(connect_to("api.test", false), REFUSAL_NONE);
}

static void keep_records(void *context, struct span records)
{
    buf_add(context, records);
}

static void refusals_past_their_pace_are_counted_by_code(void **state)
{
    (void)state;
    AUTO_BUF struct buf log = {0};
    int64_t later = clock_steady() + HOUR;
    uint64_t recorded = 0;

    for (int i = 0; i < ALLOWANCE_REFUSAL_BURST + 5; i++)
        recorded += allowance_admit_refusal(allowance_in_use(), later, REFUSAL_DENIED);
    assert_int_equal(recorded, ALLOWANCE_REFUSAL_BURST);
    audit_set_tap(rig.broker->audit, keep_records, &log);
    assert_int_equal(get("unlisted.test/", NULL), REFUSAL_NOT_ALLOWED);
    assert_null(strstr(buf_text(&log), "unlisted.test"));
    assert_int_equal(get("other.test/", NULL), REFUSAL_NONE);
    assert_non_null(strstr(buf_text(&log), "other.test"));

    admin(204, "DELETE", path_of_id("/v1/sessions", rig.session), NULL);
    audit_set_tap(rig.broker->audit, NULL, NULL);
    assert_non_null(strstr(buf_text(&log), "\"not_allowed\":1"));
    assert_non_null(strstr(buf_text(&log), "\"denied\":5"));
}

static void one_open_request_cannot_fill_the_log_with_findings(void **state)
{
    (void)state;
    AUTO_BUF struct buf log = {0};
    struct inspect_item findings[20];
    for (size_t i = 0; i < COUNT_OF(findings); i++)
        findings[i] = (struct inspect_item){SCAN_BODY, SPAN("made-up")};

    rig_reload(204, POLICY "    scan: {requests: block}\nlimits: {audit_bytes: 64K}\n");
    assert_int_equal(get("other.test/", NULL), REFUSAL_NONE);
    uint64_t exchange = rig.last_id;
    audit_set_tap(rig.broker->audit, keep_records, &log);
    for (int i = 0; i < 100; i++) {
        struct message_inspect inspect = {++rig.last_id, exchange, INSPECTOR_SCAN, findings,
                                          COUNT_OF(findings)};
        rig_send(&(struct message){MESSAGE_INSPECT, .inspect = inspect});
        assert_int_equal(rig.heard[MESSAGE_INSPECTED], 1);
    }
    audit_set_tap(rig.broker->audit, NULL, NULL);
    assert_in_range(buf_len(&log), 56 * KIB, 80 * KIB);
}

static void an_agents_changes_are_synced_off_the_loop(void **state)
{
    (void)state;
    const char *id = json_text(json_object_get(rig.session, "placeholder_ids"), "main");
    AUTO_FREE char *placeholder = mem_format("/v1/tokens/%s", id);

    syncs_on_loop = syncs_elsewhere = 0;
    agent(204, "DELETE", placeholder, NULL);
    for (int i = 0; i < 20; i++)
        agent(204, "POST", "/v1/session/narrow", "{\"scope\":[\"api.test\"]}");
    assert_int_equal(syncs_on_loop, 0);

    rig_restart();
    assert_true(syncs_elsewhere >= 2);
    assert_int_equal(get("other.test/", NULL), REFUSAL_NOT_ALLOWED);
    assert_int_equal(get("api.test/v1/x", env_of("MAIN")), REFUSAL_TOKEN_INVALID);

    syncs_on_loop = 0;
    AUTO_FREE char *narrow = mem_format("%s/narrow", path_of_id("/v1/sessions", rig.session));
    admin(204, "POST", narrow, "{\"scope\":[]}");
    assert_int_equal(syncs_on_loop, 2);
}

int main(void)
{
    loop_thread = pthread_self();
    const struct CMUnitTest tests[] = {
        RIG_TEST(the_rate_allows_a_burst_and_then_its_own_pace),
        RIG_TEST(a_lower_rate_leaves_no_debt_from_the_higher),
        RIG_TEST(a_malformed_request_counts_and_keeps_its_own_refusal),
        RIG_TEST(leaves_are_paced),
        RIG_TEST(refusals_past_their_pace_are_counted_by_code),
        RIG_TEST(one_open_request_cannot_fill_the_log_with_findings),
        RIG_TEST(an_agents_changes_are_synced_off_the_loop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
