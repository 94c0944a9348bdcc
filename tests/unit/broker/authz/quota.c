/* What one session may cost the broker. The tests give the time, so none of them waits. */
#include "broker/authz/quota.h"

#include "tests/unit/broker/fixture.h"

#define HOUR (3600 * CLOCK_SECOND)

static void free_quota(struct quota **quota)
{
    quota_free(*quota);
}

/* How many in a row it lets through at that time. */
static uint64_t count_admitted(struct quota *quota, typeof(quota_admit) *admit, int64_t now)
{
    AUTO_DECISION struct decision decision = DECISION_INIT;
    uint64_t count = 0;
    while (count < 1000000 && admit(quota, now, &decision))
        count++;
    assert_int_equal(decision.refusal, REFUSAL_RATE_LIMITED);
    return count;
}

TEST(the_rate_allows_a_burst_and_then_its_own_pace)
{
    AUTO(free_quota) struct quota *quota = quota_new(&rig.broker->runtime, rig_session());
    int64_t now = clock_steady();
    assert_int_equal(count_admitted(quota, quota_admit, now), 100000);
    assert_int_equal(count_admitted(quota, quota_admit, now + 1), 50);
    assert_int_equal(count_admitted(quota, quota_admit, now), 0);

    rig_reload(204, POLICY "limits: {rate: 4}\n");
    now += 24 * HOUR;
    assert_int_equal(count_admitted(quota, quota_admit, now), 8);
    assert_int_equal(count_admitted(quota, quota_admit, now + 125), 0);
    assert_int_equal(count_admitted(quota, quota_admit, now + 250), 1);
}

TEST(a_lower_rate_leaves_no_debt_from_the_higher)
{
    AUTO(free_quota) struct quota *quota = quota_new(&rig.broker->runtime, rig_session());
    int64_t now = clock_steady();
    assert_int_equal(count_admitted(quota, quota_admit, now), 100000);
    rig_reload(204, POLICY "limits: {rate: 4}\n");
    assert_int_equal(count_admitted(quota, quota_admit, now + 500), 2);
}

TEST(a_malformed_request_counts_and_keeps_its_own_refusal)
{
    struct quota *quota = rig_quota();
    rig_reload(204, POLICY "limits: {rate: 2}\n");
    int64_t before = clock_steady();
    for (int i = 0; i < 5; i++) {
        struct message message = authorize_message("GET", "other.test/");
        message.authorize.problem = REFUSAL_BAD_REQUEST;
        message.authorize.problem_text = SPAN("malformed");
        assert_int_equal(ask(&message), REFUSAL_BAD_REQUEST);
        assert_string_equal(buf_text(&rig.said), "malformed|");
    }
    assert_true(count_admitted(quota, quota_admit, before) < 2);
}

static enum refusal connect_to(const char *host, bool wants_leaf)
{
    struct message_open open = {++rig.last_id, rig.caller, span_of(host), 443, wants_leaf};
    rig_send(&(struct message){MESSAGE_OPEN, .open = open});
    return rig.refusal;
}

TEST(leaves_are_paced)
{
    struct quota *quota = rig_quota();
    int64_t later = clock_steady() + HOUR;
    assert_int_equal(count_admitted(quota, quota_admit_leaf, later), QUOTA_LEAF_BURST);
    assert_int_equal(count_admitted(quota, quota_admit_leaf, later + 1000), QUOTA_LEAF_RATE);
    assert_int_equal(connect_to("api.test", true), REFUSAL_RATE_LIMITED);
    assert_int_equal(connect_to("api.test", false), REFUSAL_NONE);
}

TEST(refusals_past_their_pace_are_counted_by_code)
{
    struct quota *quota = rig_quota();
    int64_t later = clock_steady() + HOUR;
    uint64_t recorded = 0;

    for (int i = 0; i < QUOTA_REFUSAL_BURST + 5; i++)
        recorded += quota_admit_refusal(quota, later, REFUSAL_DENIED);
    assert_int_equal(recorded, QUOTA_REFUSAL_BURST);
    assert_int_equal(get("unlisted.test/", NULL), REFUSAL_NOT_ALLOWED);
    assert_null(strstr(rig_audit_log(), "unlisted.test"));
    assert_int_equal(get("other.test/", NULL), REFUSAL_NONE);
    assert_non_null(strstr(rig_audit_log(), "other.test"));

    admin(204, "DELETE", path_of_id("/v1/sessions", rig.session), NULL);
    assert_non_null(strstr(rig_audit_log(), "\"not_allowed\":1"));
    assert_non_null(strstr(rig_audit_log(), "\"denied\":5"));
}

TEST(one_open_request_cannot_fill_the_log_with_findings)
{
    struct inspect_item findings[20];
    for (size_t i = 0; i < COUNT_OF(findings); i++)
        findings[i] = (struct inspect_item){SCAN_BODY, SPAN("made-up")};

    rig_reload(204, POLICY "    scan: {requests: block}\nlimits: {audit_bytes: 64K}\n");
    assert_int_equal(get("other.test/", NULL), REFUSAL_NONE);
    uint64_t exchange = rig.last_id;
    size_t before = strlen(rig_audit_log());
    for (int i = 0; i < 100; i++) {
        struct message_inspect inspect = {++rig.last_id, exchange, INSPECTOR_SCAN, findings,
                                          COUNT_OF(findings)};
        rig_send(&(struct message){MESSAGE_INSPECT, .inspect = inspect});
        assert_int_equal(rig.heard[MESSAGE_INSPECTED], 1);
    }
    assert_in_range(strlen(rig_audit_log()) - before, 56 * KIB, 80 * KIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(the_rate_allows_a_burst_and_then_its_own_pace),
        RIG_TEST(a_lower_rate_leaves_no_debt_from_the_higher),
        RIG_TEST(a_malformed_request_counts_and_keeps_its_own_refusal),
        RIG_TEST(leaves_are_paced),
        RIG_TEST(refusals_past_their_pace_are_counted_by_code),
        RIG_TEST(one_open_request_cannot_fill_the_log_with_findings),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
