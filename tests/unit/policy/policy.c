/* The contents of a loaded policy. Errors are tested in tests/e2e/policy/test_policy_file.py. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <stdlib.h>

#include "policy/policy.h"
#include "tests/unit/policy/from_text.h"

static struct policy *load(const char *text)
{
    struct error err;
    struct policy *policy = policy_from_text(span_of(text), "/srv/postern.yaml", &err);
    if (!policy)
        fail_msg("%s", err.text);
    return policy;
}

static struct host host_of(const char *name)
{
    struct host host;
    struct error err;
    assert_true(host_parse(&host, span_of(name), &err));
    return host;
}

static void credentials_keep_their_keys(void **state)
{
    (void)state;
    setenv("HOME", "/home/me", 1);
    AUTO_POLICY struct policy *policy =
        load("credentials:\n"
             "  full: &full\n"
             "    from: file:./keys/a\n"
             "    hosts: a.test\n"
             "    env: [A, B, A]\n"
             "    places: [header:X-Key, query:key]\n"
             "    add: 'X-Key: k={secret};'\n"
             "    prefix: sk-\n"
             "    user: me\n"
             "    max_ttl: 1h\n"
             "  bare: {from: env:KEY, hosts: [b.test]}\n"
             "  merged: {from: 'file:~/b', <<: [{prefix: pk-}, *full]}\n"
             "agents: {one: {credentials: [bare, bare]}}\n");
    const struct credential *full = policy_credential(policy, SPAN("full"));
    assert_int_equal(full->source.kind, SOURCE_FILE);
    assert_string_equal(full->source.where, "/srv/keys/a");
    assert_int_equal(exports_count(&full->exports, EXPORT_VARIABLE), 2);
    assert_string_equal(full->add.name, "X-Key");
    assert_string_equal(full->add.before, "k=");
    assert_string_equal(full->add.after, ";");
    assert_string_equal(full->user, "me");
    assert_int_equal(full->max_ttl, 3600000);
    assert_true(credential_has_place(full, PLACE_HEADER, SPAN("x-key")));
    assert_true(credential_has_place(full, PLACE_QUERY, SPAN("key")));
    assert_false(credential_has_place(full, PLACE_QUERY, SPAN("KEY")));
    assert_false(credential_has_place(full, PLACE_HEADER, SPAN("Authorization")));

    const struct credential *bare = policy_credential(policy, SPAN("bare"));
    assert_true(bare->source.kind == SOURCE_ENV && !bare->add.name && !bare->user);
    assert_string_equal(bare->prefix, "");
    assert_int_equal(bare->max_ttl, 900000);
    assert_true(credential_has_place(bare, PLACE_HEADER, SPAN("x-goog-api-key")));
    assert_false(credential_has_place(bare, PLACE_QUERY, SPAN("Api-Key")));

    const struct credential *merged = policy_credential(policy, SPAN("merged"));
    assert_string_equal(merged->source.where, "/home/me/b");
    assert_string_equal(merged->prefix, "pk-");
    assert_string_equal(merged->user, "me");

    const struct agent *agent = policy_agent(policy, SPAN("one"));
    assert_int_equal(agent->credential_count, 1);
    assert_ptr_equal(agent_credential(agent, SPAN("bare")), bare);
    assert_null(agent_credential(agent, SPAN("full")));
}

static void a_host_has_its_credentials_tightest_first(void **state)
{
    (void)state;
    AUTO_BUF struct buf text = {0};
    buf_add_text(&text, "credentials:\n"
                        "  both: {from: env:K, hosts: [h7.test/a, '*.test', 'h7.test:81']}\n"
                        "  wide: {from: env:K, hosts: ['*.test']}\n");
    for (int i = 0; i < 709; i++)
        buf_printf(&text, "  c%d: {from: env:K, hosts: [h%d.test]}\n", i, i);
    AUTO_POLICY struct policy *policy = load(buf_text(&text));

    AUTO_BUF struct buf names = {0};
    struct host host = host_of("h7.test");
    AUTO_CREDENTIAL_LIST struct credential_list found = {0};
    policy_list_credentials_for(policy, &host, &found);
    for (size_t i = 0; i < found.count; i++)
        buf_printf(&names, "%s ", found.items[i]->name);
    assert_string_equal(buf_text(&names), "both c7 both wide ");
}

static bool may_be_private(const struct policy *policy, const char *name, uint16_t port)
{
    struct target target = {SPAN("GET"), SCHEME_HTTPS, host_of(name), port, SPAN("/")};
    return policy_allows_private_address(policy, policy->agents[0], &policy->agents[0]->rules,
                                         &target, UNLIMITED_BUDGET);
}

static void only_three_things_allow_a_private_address(void **state)
{
    (void)state;
    AUTO_POLICY struct policy *policy =
        load("agents: {one: {allow: ['*', 10.0.0.1, POST 10.0.0.2, b.test]}}\n"
             "network:\n"
             "  pin: {A.test.: localhost, 'a.test:81': '[::1]:82', 'c.test:81': 10.0.0.9}\n"
             "  private: ['*.corp.test', 10.0.0.4]\n");
    struct host host = host_of("a.test");
    assert_string_equal(policy_pin(policy, &host, 443)->host.name, "127.0.0.1");
    assert_int_equal(policy_pin(policy, &host, 443)->port, 0);
    assert_int_equal(policy_pin(policy, &host, 81)->port, 82);

    assert_true(may_be_private(policy, "a.test", 443) &&
                may_be_private(policy, "x.corp.test", 443));
    assert_true(may_be_private(policy, "10.0.0.1", 443) && may_be_private(policy, "10.0.0.4", 443));
    assert_false(may_be_private(policy, "c.test", 443) || may_be_private(policy, "corp.test", 443));
    assert_false(may_be_private(policy, "b.test", 443) || may_be_private(policy, "10.0.0.1", 444));
    assert_false(may_be_private(policy, "10.0.0.2", 443) ||
                 may_be_private(policy, "10.0.0.3", 443));

    AUTO_POLICY struct policy *wide = load("{agents: {one: }, network: {private: '*'}}");
    assert_true(may_be_private(wide, "a.test", 443));
    assert_false(may_be_private(wide, "10.0.0.1", 443));
}

static void settings_reach_their_fields(void **state)
{
    (void)state;
    AUTO_POLICY struct policy *policy =
        load("network: {resolver: '[::1]', trust: [a, /b]}\n"
             "listen: {proxy: 'localhost:0'}\n"
             "limits: {head_size: 64K, tokens: 5, idle_timeout: 2m}\n");
    assert_string_equal(policy->network.resolver, "[::1]:53");
    assert_string_equal(policy->network.trust.items[0], "/srv/a");
    assert_string_equal(policy->network.trust.items[1], "/b");
    assert_string_equal(policy->listen_proxy, "127.0.0.1:0");

    struct limits limits = limit_defaults();
    limits.items[LIMIT_HEAD_SIZE] = 65536;
    limits.items[LIMIT_TOKENS] = 5;
    limits.items[LIMIT_IDLE_TIMEOUT] = 120000;
    assert_memory_equal(&policy->limits, &limits, sizeof limits);
}

/* Under the sanitizers this also finds the leaks of a half-read policy. */
static void a_damaged_file_loads_or_gets_a_position(void **state)
{
    static const char whole[] = "x-a: &a [a.test/*, 'GET *.b.test']\n"
                                "credentials:\n"
                                "  c: &c {from: env:K, hosts: *a, add: \"A: {secret}\", env: E}\n"
                                "  d: {<<: *c, places: [query:k]}\n"
                                "agents:\n  o:\n    credentials: c\n    allow:\n    - tcp://d:1\n"
                                "network: {pin: {a.test: '[::1]:1'}}\n";
    static const char damage[] = "\0\t\n :*&[]{}\"'!#-?\xff\xc2";
    (void)state;
    for (size_t at = 0; at < sizeof whole - 1; at++) {
        for (size_t i = 0; i < sizeof damage; i++) {
            char text[sizeof whole];
            struct error err;
            memcpy(text, whole, sizeof whole);
            text[at] = damage[i];
            size_t length = i == sizeof damage - 1 ? at : sizeof whole - 1;
            AUTO_POLICY struct policy *policy =
                policy_from_text(span_make(text, length), "/p", &err);
            if (!policy && (strncmp(err.text, "/p:", 3) != 0 || !strpbrk(err.text, ";")))
                fail_msg("%s", err.text);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(credentials_keep_their_keys),
        cmocka_unit_test(a_host_has_its_credentials_tightest_first),
        cmocka_unit_test(only_three_things_allow_a_private_address),
        cmocka_unit_test(settings_reach_their_fields),
        cmocka_unit_test(a_damaged_file_loads_or_gets_a_position),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
