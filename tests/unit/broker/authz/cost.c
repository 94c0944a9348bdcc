/* What one session's rules and paths may cost all the others. */
#include "broker/authz/quota.h"
#include "broker/session/scope.h"
#include "tests/unit/broker/fixture.h"

#define NARROW "/v1/session/narrow"

/* A body with `count` rules, each of them `rule` with a number after it, and then `last`. */
static char *scope_of(const char *keys, size_t count, const char *rule, const char *last)
{
    AUTO_BUF struct buf body = {0};
    buf_printf(&body, "{%s\"scope\":[", keys);
    while (count--)
        buf_printf(&body, "\"%s%03zu\",", rule, count);
    buf_printf(&body, "\"%s\"]}", last);
    return span_dup(buf_span(&body));
}

TEST(a_scope_that_is_asked_for_has_a_size_limit)
{
    AUTO_FREE char *rule = mem_format("GET api.test/v1/%0*d", 1024 - 19, 0);
    for (size_t count = SCOPE_TEXT_MAX / 1024 - 1; count <= SCOPE_TEXT_MAX / 1024; count++) {
        bool fits = count < SCOPE_TEXT_MAX / 1024;
        AUTO_FREE char *mint = scope_of("\"credential\":\"main\",", count, rule, "GET api.test/v1");
        AUTO_FREE char *narrow = scope_of("", count, rule, "api.test");
        agent(fits ? 201 : 400, "POST", "/v1/tokens", mint);
        agent(fits ? 204 : 400, "POST", NARROW, narrow);
    }
    assert_non_null(strstr(buf_text(&rig.said), "at most 64 KiB"));

    AUTO_FREE char *methods = mem_format("{\"scope\":[\"GET%*s a.test\"]}", RULE_METHODS_MAX, "");
    agent(400, "POST", NARROW, methods);
}

/* Each rule is tried at each character of the path, and only the last matches. */
static char *make_slow(size_t rules)
{
    AUTO_BUF struct buf body = {0};
    buf_add_text(&body, "{\"scope\":[");
    while (rules--)
        buf_printf(&body, "\"api.test/0*000x%zu*0\",", rules);
    buf_add_text(&body, "\"api.test\"]}");
    agent(204, "POST", NARROW, buf_text(&body));
    return mem_format("api.test/%04000d", 0);
}

TEST(matching_for_one_request_is_bounded)
{
    AUTO_FREE char *url = make_slow(8);
    assert_int_equal(get(url, NULL), REFUSAL_NONE);
    mem_free(make_slow(8));
    assert_int_equal(get(url, NULL), REFUSAL_NOT_ALLOWED);
    assert_non_null(strstr(buf_text(&rig.said), "too long to match"));
    assert_int_equal(get("api.test/1", NULL), REFUSAL_NONE);
}

TEST(rules_without_paths_count_against_the_bound_too)
{
    AUTO_FREE char *rule = mem_format("%0200d api.test/", 0);
    memset(rule, 'Q', 200);
    struct span overrides[MESSAGE_OVERRIDES_MAX];
    for (size_t i = 0; i < COUNT_OF(overrides); i++)
        overrides[i] = SPAN("PUT");
    AUTO_BUF struct buf body = {0};
    buf_add_text(&body, "{\"scope\":[");
    for (size_t i = 1; i < SCOPE_RULES_MAX; i++)
        buf_printf(&body, "\"%s\",", rule);
    buf_add_text(&body, "\"api.test\"]}");
    agent(204, "POST", NARROW, buf_text(&body));
    agent(204, "POST", NARROW, buf_text(&body));

    struct message message = authorize_message("GET", "api.test/");
    assert_int_equal(ask(&message), REFUSAL_NONE);
    message = authorize_message("GET", "api.test/");
    message.authorize.overrides = overrides;
    message.authorize.override_count = COUNT_OF(overrides);
    assert_int_equal(ask(&message), REFUSAL_NOT_ALLOWED);
}

/* A quota that has seen a later time does not refill. */
static void leave_one_step(void)
{
    struct quota *quota = rig_quota();
    AUTO_DECISION struct decision decision = DECISION_INIT;
    assert_true(quota_admit(quota, clock_steady() + CLOCK_SECOND * 3600, &decision));
    quota_charge_steps(quota, QUOTA_BURST_SECONDS * QUOTA_STEP_RATE - 1);
}

TEST(a_session_pays_for_slow_matching)
{
    AUTO_FREE char *url = make_slow(16);
    leave_one_step();
    for (size_t i = 0; i < 10; i++)
        assert_int_equal(get("api.test/1", NULL), REFUSAL_NONE);
    assert_int_equal(get(url, NULL), REFUSAL_NOT_ALLOWED);
    assert_int_equal(get("api.test/1", NULL), REFUSAL_RATE_LIMITED);

    rig_new_session("{\"agent\":\"coder\"}");
    assert_int_equal(get("api.test/1", NULL), REFUSAL_NONE);
}

TEST(a_session_pays_for_large_calls)
{
    AUTO_FREE char *large = mem_format("{\"credential\":\"main\"%1000s}", "");
    leave_one_step();
    agent(201, "POST", "/v1/tokens", "{\"credential\":\"main\",\"scope\":[\"GET api.test/v1/a\"]}");
    agent(201, "POST", "/v1/tokens", large);
    agent(429, "POST", "/v1/tokens", large);
}

TEST(a_lease_does_not_depend_on_what_the_next_request_spends)
{
    rig_reload(204, "version: 1\nagents: {coder: {allow: [api.test, 127.0.0.1/a]}}");
    AUTO_FREE char *url = make_slow(16);
    struct message slow = authorize_message("GET", url);
    rig_new_session("{\"agent\":\"coder\"}");
    struct message quick = authorize_message("GET", "127.0.0.1/a");

    channel_send(rig.proxy, &quick);
    rig_send(&slow);
    assert_int_equal(rig.refusal, REFUSAL_NOT_ALLOWED);
    assert_true(rig.any_address);
}

/* Gives how many of the most items that an INSPECT may have are refused. */
static size_t count_refused(const char *url, enum inspector_id inspector, const char *name)
{
    AUTO_FREE struct inspect_item *items = mem_array(MESSAGE_ITEMS_MAX, sizeof *items);
    for (size_t i = 0; i < MESSAGE_ITEMS_MAX; i++)
        items[i] = (struct inspect_item){inspector == INSPECTOR_MCP ? MCP_LISTED : GIT_UPDATE,
                                         span_of(name)};
    struct message request = authorize_message("POST", url);
    assert_int_equal(ask(&request), REFUSAL_NONE);

    rig_send(&(struct message){MESSAGE_INSPECT,
                               .inspect = {++rig.last_id, request.authorize.id, (uint8_t)inspector,
                                           items, MESSAGE_ITEMS_MAX}});
    while (!rig.heard[MESSAGE_INSPECTED])
        rig_turn();
    return rig.refused_items;
}

TEST(an_inspection_matches_its_path_once_for_all_its_items)
{
    rig_reload(204, "version: 1\nagents: {coder: {allow: [api.test],\n"
                    "  git: [{repo: api.test/acme/site, push: ['refs/tags/*']}],\n"
                    "  mcp: [{server: api.test/tools/a/mcp, allow: [a]},\n"
                    "        {server: api.test/tools/b/mcp, allow: [b]}]}}");
    const char *push = "api.test/acme/site.git/git-receive-pack";
    assert_int_equal(count_refused("api.test/tools/a/mcp", INSPECTOR_MCP, "a"), 0);
    assert_int_equal(count_refused("api.test/tools/a/mcp", INSPECTOR_MCP, "b"), MESSAGE_ITEMS_MAX);
    assert_int_equal(count_refused(push, INSPECTOR_GIT, "refs/tags/v1"), 0);
    assert_int_equal(count_refused(push, INSPECTOR_GIT, "refs/heads/v1"), MESSAGE_ITEMS_MAX);
}

TEST(a_session_pays_for_a_slow_inspection_which_is_refused)
{
    AUTO_BUF struct buf policy = {0};
    buf_add_text(&policy, "version: 1\nagents: {coder: {allow: [api.test], mcp: [\n"
                          "  {server: 'api.test/**', allow: [a]}");
    for (int i = 0; i < 64; i++)
        buf_printf(&policy, ", {server: 'api.test/0*000x%d*0', allow: [a]}", i);
    buf_add_text(&policy, "]}}");
    rig_reload(204, buf_text(&policy));

    AUTO_FREE char *url = mem_format("api.test/%0800d", 0);
    leave_one_step();
    assert_int_equal(count_refused(url, INSPECTOR_MCP, "a"), MESSAGE_ITEMS_MAX);
    assert_int_equal(get("api.test/1", NULL), REFUSAL_RATE_LIMITED);
}

TEST(a_session_pays_for_finding_out_which_checks_apply)
{
    rig_reload(204, "version: 1\nagents: {coder: {allow: [api.test],\n"
                    "  mcp: [{server: 'api.test/**/mcp/**', allow: [a]}]}}");
    AUTO_BUF struct buf url = {0};
    buf_add_text(&url, "api.test");
    for (int i = 0; i < 100; i++)
        buf_add_text(&url, "/a;b%2Fc");
    leave_one_step();
    assert_int_equal(get("api.test/1", NULL), REFUSAL_NONE);
    assert_int_equal(get(buf_text(&url), NULL), REFUSAL_NONE);
    assert_int_equal(get("api.test/1", NULL), REFUSAL_RATE_LIMITED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_scope_that_is_asked_for_has_a_size_limit),
        RIG_TEST(matching_for_one_request_is_bounded),
        RIG_TEST(rules_without_paths_count_against_the_bound_too),
        RIG_TEST(a_session_pays_for_slow_matching),
        RIG_TEST(a_session_pays_for_large_calls),
        RIG_TEST(a_lease_does_not_depend_on_what_the_next_request_spends),
        RIG_TEST(an_inspection_matches_its_path_once_for_all_its_items),
        RIG_TEST(a_session_pays_for_a_slow_inspection_which_is_refused),
        RIG_TEST(a_session_pays_for_finding_out_which_checks_apply),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
