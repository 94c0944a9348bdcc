/* Sessions, tokens, reloads and the API, as the proxy and the operator see them. */
#include <sys/stat.h>

#include "tests/unit/broker/fixture.h"

#define MINT "{\"credential\":\"main\"}"

TEST(bodies_are_read_strictly)
{
    static const char *const tails[] = {
        "\"credential\":\"main\"", "\"scopes\":[]", "\"ttl\":0",        "\"ttl\":-1",
        "\"ttl\":\"60\"",          "\"uses\":0",    "\"uses\":1.5",     "\"scope\":null",
        "\"scope\":\"api.test\"",  "\"scope\":[1]", "\"scope\":[\"\"]", "",
    };
    for (size_t i = 0; i < COUNT_OF(tails); i++) {
        AUTO_FREE char *body = mem_format("{\"credential\":\"main\",%s}", tails[i]);
        agent(400, "POST", "/v1/tokens", body);
    }
    agent(400, "POST", "/v1/tokens", "");
    agent(400, "POST", "/v1/tokens", "[]");
    agent(403, "POST", "/v1/tokens", "{\"credential\":\"none\"}");
    agent(403, "POST", "/v1/tokens", "{\"credential\":\"main\",\"ttl\":1e300}");
    agent(403, "POST", "/v1/tokens", "{\"credential\":\"main\",\"scope\":[\"api.test\"]}");
    admin(400, "POST", "/v1/sessions", "{\"agent\":\"coder\",\"role\":\"none\"}");
    admin(400, "POST", "/v1/sessions", "{\"agent\":\"coder\",\"mount_at\":\"/a\\nB=c\"}");
}

TEST(an_agent_reaches_only_what_is_its_own)
{
    for (const struct api_route *route = api_admin_routes; route->path; route++)
        agent(404, route->method, route->path, NULL);
    for (const struct api_route *route = rig.broker->api.instance_routes; route->path; route++)
        agent(404, route->method, route->path, NULL);

    json_t *minted = agent(201, "POST", "/v1/tokens", MINT);
    rig_new_session("{\"agent\":\"coder\"}");
    assert_int_equal(get("api.test/v1/a", json_text(minted, "token")), REFUSAL_TOKEN_INVALID);
    agent(404, "DELETE", path_of_id("/v1/tokens", minted), NULL);
    admin(204, "DELETE", path_of_id("/v1/tokens", minted), NULL);
}

TEST(a_password_works_only_from_where_it_should)
{
    rig.caller.peer = SPAN("192.0.2.7");
    assert_int_equal(get("other.test/", NULL), REFUSAL_SESSION_REQUIRED);

    rig_new_session("{\"agent\":\"coder\",\"from\":\"192.0.2.0/24\"}");
    rig.caller.peer = SPAN("192.0.2.7");
    assert_int_equal(get("other.test/", NULL), REFUSAL_NONE);
    rig.caller.peer = SPAN("");
    assert_int_equal(get("other.test/", NULL), REFUSAL_SESSION_REQUIRED);
    rig.caller.peer = SPAN("198.51.100.7");
    assert_int_equal(get("other.test/", NULL), REFUSAL_SESSION_REQUIRED);
    rig.caller.session = rig_session()->number;
    assert_int_equal(get("other.test/", NULL), REFUSAL_SESSION_REQUIRED);

    rig.caller = (struct caller){0, span_head(rig.caller.password, 20), SPAN("127.0.0.1")};
    agent(407, "GET", "/v1/session", NULL);
}

TEST(expiry_does_not_wait_for_a_timer)
{
    const char *token = json_text(agent(201, "POST", "/v1/tokens", MINT), "token");
    assert_int_equal(get("api.test/v1/a", token), REFUSAL_NONE);
    token_find_by_text(sessions_token_index(rig.broker->sessions), span_of(token))->deadline = 0;
    assert_int_equal(get("api.test/v1/a", token), REFUSAL_TOKEN_INVALID);
    rig_reload(204, POLICY);
    assert_int_equal(rig.heard[MESSAGE_ABORT], 0);

    rig_session()->deadline = 0;
    assert_int_equal(get("other.test/", NULL), REFUSAL_SESSION_REQUIRED);
    assert_int_equal(rig.heard[MESSAGE_ABORT], 1);
    assert_int_equal(rig.heard[MESSAGE_END], 1);
}

TEST(a_grant_expires_even_if_its_timer_is_late)
{
    AUTO_FREE char *path = mem_format("/v1/sessions/%s/grants", rig_session()->id);
    admin(201, "POST", path, "{\"rules\": [\"granted.test\"], \"ttl\": 3600}");
    assert_int_equal(get("granted.test/", NULL), REFUSAL_NONE);
    rig_session()->grants.deadline = rig_session()->grants.items[0]->deadline = 0;
    assert_int_equal(get("granted.test/", NULL), REFUSAL_NOT_ALLOWED);
    assert_int_equal(rig.heard[MESSAGE_ABORT], 1);
}

TEST(tokens_are_bounded_and_reaped)
{
    size_t placeholders = token_index_count(sessions_token_index(rig.broker->sessions));

    rig_reload(204, POLICY "limits: {tokens: 1}\n");
    for (int i = 0; i < TOKENS_ENDED_MAX + 10; i++) {
        json_t *minted = agent(201, "POST", "/v1/tokens", MINT);
        agent(429, "POST", "/v1/tokens", MINT);
        struct token *token = token_find_by_text(sessions_token_index(rig.broker->sessions),
                                                 span_of(json_text(minted, "token")));
        event_active(token->timer, EV_TIMEOUT, 0);
    }
    rig_turn();
    assert_int_equal(token_index_count(sessions_token_index(rig.broker->sessions)),
                     placeholders + TOKENS_ENDED_MAX);
}

TEST(narrowing_aborts_and_is_for_good)
{
    get("other.test/", NULL);
    get("api.test/v1/a", NULL);
    agent(204, "POST", "/v1/session/narrow", "{\"scope\":[\"api.test\"]}");
    assert_int_equal(rig.heard[MESSAGE_ABORT], 1);

    for (int i = 1; i < SESSION_SCOPES_MAX; i++)
        agent(204, "POST", "/v1/session/narrow", "{\"scope\":[\"*\"]}");
    agent(409, "POST", "/v1/session/narrow", "{\"scope\":[\"*\"]}");
    rig_restart();
    assert_int_equal(get("other.test/", NULL), REFUSAL_NOT_ALLOWED);
    assert_int_equal(get("api.test/v1/a", NULL), REFUSAL_NONE);
    agent(204, "POST", "/v1/session/narrow", "{\"scope\":[]}");
    assert_int_equal(get("api.test/v1/a", NULL), REFUSAL_NOT_ALLOWED);
}

TEST(a_restart_keeps_placeholders_but_not_minted_or_revoked_ones)
{
    const char *token = json_text(agent(201, "POST", "/v1/tokens", MINT), "token");
    AUTO_FREE char *revoke = mem_format(
        "/v1/tokens/%s", json_text(json_object_get(rig.session, "placeholder_ids"), "named"));
    admin(204, "DELETE", revoke, NULL);

    rig_restart();
    assert_int_equal(rig.heard[MESSAGE_SCRUB_ADD], 4);
    assert_int_equal(get("api.test/v1/a", env_of("MAIN")), REFUSAL_NONE);
    assert_int_equal(get("api.test/v1/a", token), REFUSAL_TOKEN_INVALID);
    assert_int_equal(get("git.test/", env_of("NAMED")), REFUSAL_TOKEN_INVALID);
}

TEST(a_damaged_file_restores_nothing_and_is_kept)
{
    static const char *const keys[] = {"version", "role", "scopes", "from", "expires_at", "id"};
    AUTO_FREE char *path = mem_format("%s/%s.json", rig.broker->serve_directory, rig_session()->id);
    json_auto_t *whole = json_load_file(path, 0, NULL);

    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        json_auto_t *damaged = json_copy(whole);
        assert_int_equal(json_object_del(damaged, keys[i]), 0);
        assert_int_equal(json_dump_file(damaged, path, 0), 0);
        rig_restart();
        assert_int_equal(sessions_count(rig.broker->sessions), 0);
        assert_int_equal(access(path, F_OK), 0);
    }
}

TEST(a_reload_governs_at_once_or_not_at_all)
{
    rig_new_session("{\"agent\":\"coder\",\"role\":\"careful\"}");
    rig_reload(400, CREDENTIALS AGENT("unknown"));
    assert_int_equal(get("api.test/v1/a", env_of("MAIN")), REFUSAL_NONE);
    assert_string_equal(buf_text(&rig.said), KEY);

    rig_reload(204, CREDENTIALS AGENT(""));
    assert_int_equal(rig.heard[MESSAGE_ABORT], 1);
    assert_int_equal(get("api.test/v1/a", env_of("MAIN")), REFUSAL_TOKEN_INVALID);

    rig_reload(204, "version: 1\n" AGENT(""));
    assert_int_equal(get("other.test/", NULL), REFUSAL_NOT_ALLOWED);
    agent(200, "GET", "/v1/session", NULL);
}

TEST(the_proxy_knows_a_secret_only_while_it_is_in_use)
{
    assert_int_equal(rig.heard[MESSAGE_SCRUB_ADD], 0);
    get("add.test/", NULL);
    assert_int_equal(rig.heard[MESSAGE_SCRUB_ADD], 1);

    for (int i = 0; i < 20; i++) {
        AUTO_FREE char *key = mem_format(KEY "-%d", i);
        setenv("RIG_KEY", key, 1);
        rig_reload(204, POLICY);
        assert_int_equal(rig.heard[MESSAGE_SCRUB_ADD], 1);
        assert_int_equal(rig.heard[MESSAGE_SCRUB_REMOVE], 0);
    }
    json_t *first = rig.session;
    rig_new_session("{\"agent\":\"coder\"}");
    get("add.test/", NULL);
    admin(204, "DELETE", path_of_id("/v1/sessions", first), NULL);
    assert_int_equal(rig.heard[MESSAGE_SCRUB_REMOVE], 0);
    admin(204, "DELETE", path_of_id("/v1/sessions", rig.session), NULL);
    assert_int_equal(rig.heard[MESSAGE_SCRUB_REMOVE], 21);
}

TEST(no_link_in_a_directory_is_followed)
{
    AUTO_FREE char *dir = state_path(rig.directory, "shared");
    AUTO_FREE char *moved = state_path(rig.directory, "moved");
    AUTO_FREE char *bundle = state_path(dir, DIRECTORY_BUNDLE);
    AUTO_FREE char *body = mem_format("{\"agent\":\"coder\",\"dir\":\"%s/\"}", dir);
    struct stat status;

    assert_int_equal(mkdir(dir, 0755), 0);
    assert_int_equal(symlink(rig.config, bundle), 0);
    rig_new_session(body);
    assert_int_equal(stat(rig.config, &status), 0);
    assert_int_equal(status.st_size, strlen(POLICY));
    assert_true(session_dir_has_listener(&rig_session()->dir));
    session_dir_clear(&rig_session()->dir);
    admin(409, "POST", "/v1/sessions", body);

    assert_int_equal(rename(dir, moved), 0);
    assert_int_equal(symlink(moved, dir), 0);
    rig_restart();
    assert_null(rig_session());
    admin(400, "POST", "/v1/sessions", body);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(bodies_are_read_strictly),
        RIG_TEST(an_agent_reaches_only_what_is_its_own),
        RIG_TEST(a_password_works_only_from_where_it_should),
        RIG_TEST(expiry_does_not_wait_for_a_timer),
        RIG_TEST(a_grant_expires_even_if_its_timer_is_late),
        RIG_TEST(tokens_are_bounded_and_reaped),
        RIG_TEST(narrowing_aborts_and_is_for_good),
        RIG_TEST(a_restart_keeps_placeholders_but_not_minted_or_revoked_ones),
        RIG_TEST(a_damaged_file_restores_nothing_and_is_kept),
        RIG_TEST(a_reload_governs_at_once_or_not_at_all),
        RIG_TEST(the_proxy_knows_a_secret_only_while_it_is_in_use),
        RIG_TEST(no_link_in_a_directory_is_followed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
