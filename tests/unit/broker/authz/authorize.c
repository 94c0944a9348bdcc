/* How the broker judges requests, and what it does with a proxy that misbehaves. */
#include <sys/resource.h>

#include "broker/authz/inflight.h"
#include "tests/unit/broker/fixture.h"

#define UNKNOWN "pst_00000000000000000000000000000000"
#define KEY_LIKE "abcdefghij0123456789"

TEST(rules_come_first)
{
    assert_int_equal(get("other.test/", NULL), REFUSAL_NONE);
    assert_false(rig.scrub || rig.drop_cookies);
    assert_int_equal(get("unlisted.test/a", UNKNOWN), REFUSAL_NOT_ALLOWED);
    assert_non_null(strstr(buf_text(&rig.said), "|GET unlisted.test/a"));
    assert_int_equal(get("api.test/v1/admin", UNKNOWN), REFUSAL_DENIED);
    assert_int_equal(get("api.test/v1/../admin", NULL), REFUSAL_BAD_REQUEST);
    assert_int_equal(get("api.test@other.test/", NULL), REFUSAL_BAD_REQUEST);

    struct message asked = authorize_message("GET", "api.test/v1/refunds");
    rig_send(&asked);
    assert_int_equal(rig.heard[MESSAGE_PEEK], 1);
    assert_int_equal(rig.heard[MESSAGE_LEASE] + rig.heard[MESSAGE_REFUSE], 0);
}

TEST(each_slot_gets_its_verdict)
{
    static const struct {
        const char *url;
        enum place_kind kind;
        enum slot_shape shape;
        const char *name, *variable, *companion;
        enum refusal refusal;
        const char *injected;
    } cases[] = {
#define HEADER(shape) PLACE_HEADER, SLOT_##shape
#define QUERY(shape) PLACE_QUERY, SLOT_##shape
#define LEASE(value) REFUSAL_NONE, value
        {"api.test/v1/a", HEADER(TOKEN), "x-api-KEY", "MAIN", "", LEASE(KEY)},
        {"api.test/v1/a", HEADER(TOKEN), "User-Agent", "MAIN", "", LEASE("")},
        {"api.test/v1/a", QUERY(TOKEN), "key", "MAIN", "", LEASE("")},
        {"api.test/v1/a", HEADER(TOKEN), "Api-Key", "NONE", "", REFUSAL_TOKEN_INVALID},
        {"api.test/v2/a", HEADER(TOKEN), "Api-Key", "MAIN", "", REFUSAL_TOKEN_SCOPE},
        {"other.test/", HEADER(TOKEN), "Api-Key", "MAIN", "", REFUSAL_TOKEN_SCOPE},
        {"other.test/", QUERY(TOKEN), "key", "QUERY", "", REFUSAL_TOKEN_SCOPE},
        {"other.test/", HEADER(OTHER), "Api-Key", "", "", LEASE("")},
        {"api.test/v2/a", HEADER(OTHER), "X_Api_Key", "", "", REFUSAL_FOREIGN_CREDENTIAL},
        {"api.test/v1/a", HEADER(MIXED), "Api-Key", "MAIN", "", REFUSAL_FOREIGN_CREDENTIAL},
        {"api.test/v1/uploads/a", HEADER(OTHER), "Api-Key", "", "", LEASE("")},
        {"api.test/v1/uploads/a", HEADER(MIXED), "Api-Key", "MAIN", "", LEASE("")},
        {"query.test/", QUERY(TOKEN), "key", "QUERY", "", LEASE(KEY)},
        {"query.test/", QUERY(TOKEN), "KEY", "QUERY", "", REFUSAL_TOKEN_SCOPE},
        {"query.test/", QUERY(OTHER), "KEY", "", "", REFUSAL_FOREIGN_CREDENTIAL},
        {"query.test/", HEADER(OTHER), "x_own_key", "", "", REFUSAL_FOREIGN_CREDENTIAL},
        {"query.test/", HEADER(TOKEN), "Authorization", "QUERY", "", REFUSAL_TOKEN_SCOPE},
        {"api.test/v1/a", HEADER(BASIC), "Authorization", "MAIN", "x-access-token", LEASE(KEY)},
        {"api.test/v1/a", HEADER(BASIC), "Authorization", "MAIN", "bcdefghij0123456789",
         LEASE(KEY)},
        {"api.test/v1/a", HEADER(BASIC), "Authorization", "MAIN", KEY_LIKE,
         REFUSAL_FOREIGN_CREDENTIAL},
        {"git.test/", HEADER(BASIC), "Authorization", "NAMED", "robot", LEASE(KEY)},
        {"git.test/", HEADER(BASIC), "Authorization", "NAMED", "eve", REFUSAL_FOREIGN_CREDENTIAL},
        {"add.test/", HEADER(OTHER), "Accept", "", "", LEASE("k=" KEY ";")},
        {"add.test/", HEADER(OTHER), "X-Added", "", "", REFUSAL_FOREIGN_CREDENTIAL},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct auth_slot slot = {cases[i].kind, cases[i].shape, span_of(cases[i].name),
                                 span_of(env_of(cases[i].variable) ?: UNKNOWN),
                                 span_of(cases[i].companion)};
        if (get_with(cases[i].url, &slot, 1) != cases[i].refusal)
            fail_msg("case %zu gave %u: %s", i, rig.refusal, buf_text(&rig.said));
        if (cases[i].injected)
            assert_string_equal(buf_text(&rig.said), cases[i].injected);
    }
}

TEST(a_token_takes_the_place_of_an_addition)
{
    json_t *minted = agent(201, "POST", "/v1/tokens", "{\"credential\":\"added\"}");
    assert_int_equal(get("add.test/", json_text(minted, "token")), REFUSAL_NONE);
    assert_string_equal(buf_text(&rig.said), KEY);

    rig_reload(204, CREDENTIALS AGENT("main"));
    assert_int_equal(get("add.test/", NULL), REFUSAL_NONE);
    assert_string_equal(buf_text(&rig.said), "");
    assert_true(rig.scrub && rig.drop_cookies);
}

TEST(an_override_must_pass_the_credential_too)
{
    struct auth_slot slot = bearer(env_of("MAIN"));
    struct message message = authorize_message("POST", "api.test/v1/a");
    message.authorize.slots = &slot;
    message.authorize.overrides = &SPAN("DELETE");
    message.authorize.slot_count = message.authorize.override_count = 1;
    assert_int_equal(ask(&message), REFUSAL_TOKEN_SCOPE);
}

TEST(a_use_is_spent_once_and_only_on_success)
{
    json_t *minted = agent(201, "POST", "/v1/tokens", "{\"credential\":\"main\",\"uses\":2}");
    const char *token = json_text(minted, "token");
    struct auth_slot slots[] = {bearer(token), bearer(token), bearer(UNKNOWN)};

    assert_int_equal(get_with("api.test/v1/a", slots, 3), REFUSAL_TOKEN_INVALID);
    assert_int_equal(get_with("api.test/v1/a", slots, 2), REFUSAL_NONE);
    assert_int_equal(get("api.test/v1/a", token), REFUSAL_NONE);
    assert_int_equal(rig.heard[MESSAGE_ABORT], 0);
    assert_int_equal(get("api.test/v1/a", token), REFUSAL_TOKEN_INVALID);

    agent(204, "DELETE", path_of_id("/v1/tokens", minted), NULL);
    assert_int_equal(rig.heard[MESSAGE_ABORT], 2);
}

TEST(too_many_places_are_refused)
{
    struct auth_slot slots[MESSAGE_AUTHS_MAX + 1];
    for (size_t i = 0; i < COUNT_OF(slots); i++)
        slots[i] = bearer(env_of("MAIN"));
    assert_int_equal(get_with("api.test/v1/a", slots, MESSAGE_AUTHS_MAX), REFUSAL_NONE);
    assert_int_equal(get_with("api.test/v1/a", slots, COUNT_OF(slots)), REFUSAL_BAD_REQUEST);
}

TEST(no_secret_travels_in_the_clear_even_if_the_loader_lets_it)
{
    rig_reload(204,
               "version: 1\n"
               "credentials: {main: {from: 'env:RIG_KEY', hosts: ['http://a.test'], env: MAIN}}\n"
               "agents: {coder: {credentials: [main], allow: ['http://a.test']}}\n"
               "network: {pin: {a.test: '127.0.0.1:9'}}\n");
    struct auth_slot slot = bearer(env_of("MAIN"));
    struct message message = authorize_message("GET", "a.test/");
    message.authorize.scheme = SCHEME_HTTP;
    message.authorize.port = 80;
    message.authorize.slots = &slot;
    message.authorize.slot_count = 1;
    assert_int_equal(ask(&message), REFUSAL_NONE);

    struct pin *pin = table_next(&rig.broker->policy->network.pins, &(struct table_cursor){0});
    assert_true(address_parse(&pin->host.address, SPAN("192.0.2.1")));
    message.authorize.id = ++rig.last_id;
    assert_int_equal(ask(&message), REFUSAL_TOKEN_SCOPE);
}

TEST(a_hint_holds_no_token)
{
    assert_int_equal(get("unlisted.test/a/pst%5F%30" KEY_LIKE "/b", NULL), REFUSAL_NOT_ALLOWED);
    assert_non_null(strstr(buf_text(&rig.said), "|GET unlisted.test/a/*/b"));
}

TEST(nothing_is_granted_while_the_log_cannot_be_written)
{
    json_t *minted = agent(201, "POST", "/v1/tokens", "{\"credential\":\"main\"}");
    struct message_call calls[] = {
        {1001, rig.caller, SPAN("DELETE"), span_of(path_of_id("/v1/tokens", minted))},
        {1002, rig.caller, SPAN("POST"), SPAN("/v1/tokens"), SPAN("{\"credential\":\"main\"}")},
    };
    struct message request = authorize_message("GET", "add.test/");
    channel_send(rig.proxy, &request);
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        channel_send(rig.proxy, &(struct message){MESSAGE_CALL, .call = calls[i]});

    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, usual.rlim_max});
    rig_turn();
    setrlimit(RLIMIT_FSIZE, &usual);

    assert_int_equal(rig.heard[MESSAGE_LEASE] + rig.heard[MESSAGE_SCRUB_ADD], 0);
    assert_int_equal(rig.heard[MESSAGE_REPLY], 1);
    assert_int_equal(rig.heard[MESSAGE_REFUSE], 2);
    assert_int_equal(rig.refusal, REFUSAL_UNAVAILABLE);
    assert_int_equal(get("api.test/v1/a", json_text(minted, "token")), REFUSAL_TOKEN_INVALID);
    assert_int_equal(get("add.test/", NULL), REFUSAL_NONE);
}

TEST(a_proxy_that_breaks_the_protocol_is_dropped)
{
    struct message message = authorize_message("GET", "add.test/");
    assert_int_equal(ask(&message), REFUSAL_NONE);
    rig_send(&(struct message){MESSAGE_REPORT, .report = {.id = 999}});
    assert_false(rig.is_dropped);
    rig_send(&message);
    assert_true(rig.is_dropped);
    assert_int_equal(authz_count_open(rig.broker->authz), 0);

    rig_attach();
    rig_send(&message);
    assert_true(rig.is_dropped);

    rig_greet();
    assert_int_equal(rig.heard[MESSAGE_CONFIGURE], 1);
    assert_int_equal(rig.heard[MESSAGE_SCRUB_ADD], 1);
    assert_int_equal(rig.heard[MESSAGE_LISTEN], 2);
    assert_int_equal(ask(&message), REFUSAL_NONE);
    rig_send(&(struct message){MESSAGE_HELLO});
    assert_true(rig.is_dropped);
}

TEST(an_unknown_scheme_is_refused_and_recorded_as_such)
{
    for (unsigned scheme = SCHEME_COUNT; scheme <= UINT8_MAX; scheme++) {
        struct message message = authorize_message("GET", "other.test/");
        size_t before = strlen(rig_audit_log());
        message.authorize.scheme = (uint8_t)scheme;
        assert_int_equal(ask(&message), REFUSAL_BAD_REQUEST);
        assert_non_null(strstr(rig_audit_log() + before, "\"scheme\":\"unknown\""));
    }
}

/* The commit at the end of the turn succeeds, since it has no records left to write. */
TEST(no_lease_follows_a_record_that_another_commit_has_lost)
{
    struct message request = authorize_message("GET", "add.test/");
    struct rlimit usual;

    channel_send(rig.proxy, &request);
    channel_flush(rig.proxy);
    event_base_loop(rig.loop, EVLOOP_NONBLOCK);
    getrlimit(RLIMIT_FSIZE, &usual);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, usual.rlim_max});
    bool is_written = runtime_commit(&rig.broker->runtime);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_false(is_written);

    rig_turn();
    assert_int_equal(rig.heard[MESSAGE_LEASE], 0);
    assert_int_equal(rig.refusal, REFUSAL_UNAVAILABLE);
}

TEST(open_requests_have_a_size_for_each_session_and_in_all)
{
    const size_t one = sizeof(struct inflight);
    struct inflight_table *table =
        inflight_table_new(&(struct inflight_table_options){rig.loop, 2 * one, 3 * one});
    struct session first = {.number = 1}, second = {.number = 2};
    const struct {
        struct session *session;
        enum refusal refusal;
    } steps[] = {{&first},
                 {&first},
                 {&first, REFUSAL_RATE_LIMITED},
                 {&second},
                 {&second, REFUSAL_UNAVAILABLE}};

    /* The second round finds the room that the first has given back. */
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < COUNT_OF(steps); i++) {
            AUTO_DECISION struct decision decision = DECISION_INIT;
            bool is_open =
                inflight_open(table, i, &(struct access_request){steps[i].session}, &decision);
            assert_int_equal(decision.refusal, steps[i].refusal);
            assert_int_equal(is_open, !steps[i].refusal);
        }
        for (struct inflight *each; (each = inflight_next(table, &(struct table_cursor){0}));)
            inflight_close(each);
    }
    inflight_table_free(table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(rules_come_first),
        RIG_TEST(each_slot_gets_its_verdict),
        RIG_TEST(a_token_takes_the_place_of_an_addition),
        RIG_TEST(an_override_must_pass_the_credential_too),
        RIG_TEST(a_use_is_spent_once_and_only_on_success),
        RIG_TEST(too_many_places_are_refused),
        RIG_TEST(no_secret_travels_in_the_clear_even_if_the_loader_lets_it),
        RIG_TEST(a_hint_holds_no_token),
        RIG_TEST(nothing_is_granted_while_the_log_cannot_be_written),
        RIG_TEST(a_proxy_that_breaks_the_protocol_is_dropped),
        RIG_TEST(an_unknown_scheme_is_refused_and_recorded_as_such),
        RIG_TEST(no_lease_follows_a_record_that_another_commit_has_lost),
        RIG_TEST(open_requests_have_a_size_for_each_session_and_in_all),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
