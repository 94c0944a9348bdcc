/* The loader's options, and its text. */
#include "policy/file/load.h"

#include "policy/file/registry.h"
#include "tests/unit/policy/from_text.h"
#include "tests/unit/unit.h"

#define WITH_REGISTRY "agents: {a: {registry: {command: [/no/such/client, get]}}}"

TEST(a_question_for_a_client_is_left_to_the_caller)
{
    AUTO_BUF struct buf encoded = {0};
    base64_encode(&encoded, SPAN(WITH_REGISTRY));
    json_auto_t *files = json_pack("{ss}", "/p", buf_text(&encoded));
    json_auto_t *questions = json_object();
    json_auto_t *answers = json_pack("{s[s]}", "/no/such/client get", "https://r.test/npm/");
    json_auto_t *expected = json_pack("[ss]", "/no/such/client", "get");
    struct error err;

    assert_null(policy_load(&(struct load_options){"/p", .files = files}, &err));
    assert_non_null(strstr(err.text, "only when Postern starts"));

    AUTO_POLICY struct policy *incomplete =
        policy_load(&(struct load_options){"/p", .files = files, .unanswered = questions}, &err);
    assert_int_equal(json_object_size(questions), 1);
    assert_true(json_equal(
        json_object_get(json_object_get(questions, "/no/such/client get"), "command"), expected));
    assert_int_equal(incomplete->agents[0]->rules.items[VERDICT_ALLOW].count, 0);

    AUTO_POLICY struct policy *whole =
        policy_load(&(struct load_options){"/p", .files = files, .registries = answers}, &err);
    assert_string_equal(whole->agents[0]->rules.items[VERDICT_ALLOW].rules[0]->text,
                        "GET,HEAD https://r.test/npm/**");
}

TEST(a_registrys_url_loses_its_login_and_query)
{
    AUTO_BUF struct buf rule = {0};
    struct registry registry;
    struct error err;
    assert_true(registry_parse(&registry, SPAN("HTTPS://me:a@b@A.test:443/r/?key=1"), &err));
    assert_string_equal(registry.url, "https://a.test/r/");
    registry_add_rule(&registry, &rule, false);
    assert_string_equal(buf_text(&rule), "GET,HEAD https://a.test/r/**");
}

TEST(an_escaped_odd_space_is_kept)
{
    struct error err;
    AUTO_POLICY struct policy *policy =
        policy_from_text(SPAN("agents: {a: {sandbox: {hide: \"a\\u3000b\"}}}"), "/p", &err);
    assert_string_equal(policy->agents[0]->sandbox.hide.items[0], "a\u3000b");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_question_for_a_client_is_left_to_the_caller),
        cmocka_unit_test(a_registrys_url_loses_its_login_and_query),
        cmocka_unit_test(an_escaped_odd_space_is_kept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
