/* Fixed limits of the broker and its policy, each at its value and just past it. */
#include "broker/authz/approvals.h"
#include "broker/session/scope.h"
#include "tests/unit/broker/fixture.h"

static void expect_load(const char *policy, const char *complaint)
{
    rig_write(rig.config, policy);
    json_t *answer = admin(complaint ? 400 : 204, "POST", "/v1/reload", NULL);
    if (complaint && !strstr(json_text(answer, "message"), complaint))
        fail_msg("%s", json_text(answer, "message"));
}

static void write_beside_policy(const char *name, const char *text)
{
    AUTO_FREE char *path = state_path(rig.directory, name);
    rig_write(path, text);
}

TEST(trusted_certificates_have_a_mebibyte_in_all)
{
    AUTO_BUF struct buf half = {0};
    while (buf_len(&half) <= MIB / 2)
        buf_add(&half, ca_certificate(rig.broker->ca));
    write_beside_policy("a.pem", buf_text(&half));
    write_beside_policy("b.pem", buf_text(&half));
    expect_load(POLICY "network: {trust: [a.pem]}", NULL);
    expect_load(POLICY "network: {trust: [a.pem, b.pem]}", "list only your own CAs");
}

TEST(a_pattern_has_a_greatest_length)
{
    for (int length = GLOB_LENGTH_MAX; length <= GLOB_LENGTH_MAX + 1; length++) {
        AUTO_FREE char *policy =
            mem_format(POLICY "    mcp: [{server: api.test/mcp, allow: [a%0*d]}]", length - 1, 0);
        expect_load(policy, length > GLOB_LENGTH_MAX ? "1 to 256 characters" : NULL);
    }
}

TEST(an_agent_has_only_so_many_services)
{
    AUTO_FREE char *directory = state_path(rig.directory, "services");
    AUTO_BUF struct buf policy = {0};
    struct error err;

    assert_true(file_make_directory(directory, 0700, &err));
    buf_add_text(&policy, POLICY "    services:\n");
    for (int count = 1; count <= AGENT_SERVICES_MAX + 1; count++) {
        AUTO_FREE char *path = mem_format("%s/s%d.yaml", directory, count);
        assert_true(file_replace_unsynced(path, SPAN("version: 1\nagents: {a: {allow: [a.test]}}"),
                                          0600, &err));
        buf_printf(&policy, "      - s%d\n", count);
        if (count >= AGENT_SERVICES_MAX)
            expect_load(buf_text(&policy),
                        count > AGENT_SERVICES_MAX ? "at most 256 services" : NULL);
    }
}

static struct rule_set *new_scope(void)
{
    json_auto_t *rules = json_pack("[s]", "GET api.test/v1/a");
    struct error err;
    return scope_parse(rules, SCOPE_OF_ANYONE, &err);
}

static struct token *mint_with_scope(struct session_tokens *tokens, struct error *err)
{
    AUTO_BUF struct buf text = {0};
    return token_new_minted(tokens, secret_cache_get(rig.broker->runtime.secrets, "main"),
                            (struct token_limits){new_scope(), CLOCK_SECOND}, &text, err);
}

/* To fill the real room takes seconds, so this has an index of its own. */
TEST(the_scopes_of_a_sessions_tokens_have_a_size_in_all)
{
    AUTO_SCOPE struct rule_set *scope = new_scope();
    struct token_index *index = token_index_new(rig.loop, 2 * scope_size(scope));
    struct session_tokens *tokens = session_tokens_new(index, NULL);
    struct error err;

    assert_non_null(mint_with_scope(tokens, &err));
    struct token *last = mint_with_scope(tokens, &err);
    assert_null(mint_with_scope(tokens, &err));
    assert_non_null(strstr(err.text, "too large"));
    token_revoke(last);
    assert_non_null(mint_with_scope(tokens, &err));
    session_tokens_free(tokens);
    token_index_free(index);
}

static enum refusal wait_for_operator(void)
{
    struct message request = authorize_message("POST", "api.test/v1/refunds");
    rig_send(&request);
    if (!rig.refusal)
        rig_send(&(struct message){MESSAGE_PREVIEW, .preview.id = request.authorize.id});
    return rig.refusal;
}

TEST(only_so_many_requests_of_all_sessions_wait_for_approval)
{
    for (size_t i = 1; i <= APPROVALS_MAX; i++) {
        assert_int_equal(wait_for_operator(), REFUSAL_NONE);
        if (i % APPROVALS_SESSION_MAX == 0)
            rig_new_session("{\"agent\":\"coder\"}");
    }
    assert_int_equal(wait_for_operator(), REFUSAL_UNAVAILABLE);
    assert_non_null(strstr(buf_text(&rig.said), "too many requests wait"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(trusted_certificates_have_a_mebibyte_in_all),
        RIG_TEST(a_pattern_has_a_greatest_length),
        RIG_TEST(an_agent_has_only_so_many_services),
        RIG_TEST(the_scopes_of_a_sessions_tokens_have_a_size_in_all),
        RIG_TEST(only_so_many_requests_of_all_sessions_wait_for_approval),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
