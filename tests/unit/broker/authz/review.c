/* What a change does to a request that is open, in each of its states. */
#include "tests/unit/broker/fixture.h"

#define WITH(settings, ask, more)                                                            \
    "version: 1\n"                                                                           \
    "credentials: {main: {from: 'env:RIG_KEY', hosts: [api.test], env: MAIN" settings "}}\n" \
    "agents: {coder: {credentials: [main], allow: [api.test, other.test],\n"                 \
    "                 ask: [api.test/ask" ask "]}}\n" more
#define FOREIGN_OK ", foreign_ok: [api.test]"
#define OPA "opa: {url: 'http://127.0.0.1:9/v1/data/a'}"

static void start_waiting(struct auth_slot slot)
{
    struct message message = authorize_message("GET", "api.test/ask");
    message.authorize.slots = &slot;
    message.authorize.slot_count = 1;
    rig_send(&message);
    assert_int_equal(rig.heard[MESSAGE_PEEK], 1);
    rig_send(&(struct message){MESSAGE_PREVIEW, .preview = {rig.last_id, .is_final = true}});
}

static void approve(void)
{
    json_t *waiting = json_array_get(admin(200, "GET", "/v1/approvals", NULL), 0);
    AUTO_FREE char *path = mem_format("%s/approve", path_of_id("/v1/approvals", waiting));
    admin(204, "POST", path, NULL);
}

TEST(a_reload_stops_a_request_only_for_what_it_has_missed)
{
    static const struct {
        const char *policy;
        enum refusal waiting, leased;
    } cases[] = {
        {WITH("", "", "limits: {tokens: 5}")},
        {WITH(", max_ttl: 1m", ", other.test", "")},
        {WITH("", ", 'api.test/a*'", ""), REFUSAL_APPROVAL_DENIED, REFUSAL_APPROVAL_DENIED},
        {WITH("", "", OPA), REFUSAL_UNAVAILABLE},
        {WITH(", user: robot", "", ""), REFUSAL_UNAVAILABLE},
        {WITH(", places: ['header:Authorization']", "", ""), REFUSAL_UNAVAILABLE},
        {WITH(", add: 'X-Key: {secret}'", "", ""), REFUSAL_UNAVAILABLE},
    };
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        bool is_leased = i % 2;
        rig_reload(204, WITH("", "", ""));
        rig_greet();
        start_waiting(bearer(env_of("MAIN")));
        if (is_leased)
            approve();
        assert_int_equal(rig.heard[MESSAGE_LEASE], is_leased);

        rig_reload(204, cases[i / 2].policy);
        if (rig.refusal != (is_leased ? cases[i / 2].leased : cases[i / 2].waiting))
            fail_msg("case %zu gave %u: %s", i, rig.refusal, buf_text(&rig.said));
    }
}

TEST(a_foreign_key_does_not_outwait_its_foreign_ok)
{
    rig_reload(204, WITH(FOREIGN_OK, "", ""));
    start_waiting((struct auth_slot){PLACE_HEADER, SLOT_OTHER, SPAN("Authorization")});
    rig_reload(204, WITH(FOREIGN_OK, "", ""));
    assert_int_equal(rig.refusal, REFUSAL_NONE);
    rig_reload(204, WITH("", "", ""));
    assert_int_equal(rig.refusal, REFUSAL_FOREIGN_CREDENTIAL);
}

TEST(a_request_that_has_used_its_token_up_goes_on_waiting)
{
    rig_reload(204, WITH(FOREIGN_OK, "", ""));
    json_t *minted = agent(201, "POST", "/v1/tokens", "{\"credential\":\"main\",\"uses\":1}");
    start_waiting(bearer(json_text(minted, "token")));
    rig_reload(204, WITH("", "", ""));
    assert_int_equal(rig.refusal, REFUSAL_NONE);
    approve();
    assert_string_equal(buf_text(&rig.said), KEY);
    assert_true(rig.drop_cookies);
}

TEST(a_request_keeps_its_cookies_if_neither_policy_drops_them)
{
    rig_reload(204, WITH(FOREIGN_OK, "", ""));
    start_waiting((struct auth_slot){PLACE_HEADER, SLOT_OTHER, SPAN("Cookie")});
    rig_reload(204, "version: 1\nagents: {coder: {ask: [api.test/ask]}}");
    approve();
    assert_int_equal(rig.heard[MESSAGE_LEASE], 1);
    assert_true(rig.scrub);
    assert_false(rig.drop_cookies);
}

TEST(a_response_that_is_not_scrubbed_stops_when_its_host_gets_a_credential)
{
    rig_reload(204, WITH("", "", ""));
    assert_int_equal(get("other.test/", NULL), REFUSAL_NONE);
    rig_reload(204, "version: 1\n"
                    "credentials: {new: {from: 'env:RIG_KEY', hosts: [other.test]}}\n"
                    "agents: {coder: {allow: [other.test]}}");
    assert_int_equal(rig.heard[MESSAGE_ABORT], 1);
    assert_int_equal(rig.refusal, REFUSAL_UNAVAILABLE);
}

TEST(a_change_between_a_record_and_its_lease_keeps_the_secret_back)
{
    struct message request = authorize_message("GET", "add.test/");
    channel_send(rig.proxy, &request);
    rig_call("POST", "/v1/session/narrow", "{\"scope\":[]}");
    assert_int_equal(rig.heard[MESSAGE_LEASE], 0);
    assert_int_equal(rig.refusal, REFUSAL_NOT_ALLOWED);
    assert_int_equal(authz_count_open(rig.broker->authz), 0);
    assert_non_null(strstr(rig_audit_log(), "\"error\":\"not_allowed\""));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_reload_stops_a_request_only_for_what_it_has_missed),
        RIG_TEST(a_foreign_key_does_not_outwait_its_foreign_ok),
        RIG_TEST(a_request_that_has_used_its_token_up_goes_on_waiting),
        RIG_TEST(a_request_keeps_its_cookies_if_neither_policy_drops_them),
        RIG_TEST(a_response_that_is_not_scrubbed_stops_when_its_host_gets_a_credential),
        RIG_TEST(a_change_between_a_record_and_its_lease_keeps_the_secret_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
