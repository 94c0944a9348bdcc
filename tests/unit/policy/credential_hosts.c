/* The indexes of a policy's credentials, against asking each credential in turn. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "policy/policy.h"
#include "tests/unit/policy/from_text.h"

#define ONE_OF(words) (words)[pick(COUNT_OF(words))]

static size_t pick(size_t count)
{
    static uint64_t seed = 1;
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    return (seed >> 33) % count;
}

static const char *const paths[] = {"/a",   "/b",   "/c",    "/a/b", "/a/c",
                                    "/b/*", "/*/d", "/c/**", "/d*"};

static void add_random_credential(struct buf *text, size_t number)
{
    static const char *const hosts[] = {"a.x.test", "a.x.test", "a.x.test", "a.x.test:81",
                                        "b.x.test", "*.x.test", "*.test",   "y.test"};
    static const char *const methods[] = {"", "GET ", "PUT ", "GET,PUT "};
    static const char *const places[] = {"header:X-One", "header:X_Two", "query:k_1", "query:K-1"};
    const char *host = ONE_OF(hosts);

    buf_printf(text, "  c%zu: {from: env:K, hosts: ['%s%s%s', '%s%s']", number, ONE_OF(methods),
               host, ONE_OF(paths), ONE_OF(hosts), ONE_OF(paths));
    if (pick(3))
        buf_printf(text, ", add: '%s: {secret}'", pick(2) ? "X-Add" : "x-add");
    if (pick(8) == 0)
        buf_printf(text, ", places: ['%s']", ONE_OF(places));
    if (pick(2))
        buf_printf(text, ", foreign_ok: ['%s%s%s']", ONE_OF(methods), host, ONE_OF(paths));
    buf_add_text(text, "}\n");
}

static struct policy *random_policy(struct buf *text)
{
    struct error err;
    buf_add_text(text, "version: 1\ncredentials:\n");
    for (size_t left = 1 + pick(40); left; left--)
        add_random_credential(text, left);
    struct policy *policy = policy_from_text(buf_span(text), "/p", &err);
    if (!policy)
        fail_msg("%s", err.text);
    return policy;
}

static bool names_host(const struct credential *credential, const struct host *host)
{
    const struct rule_list *hosts = &credential->hosts.items[VERDICT_ALLOW];
    for (size_t i = 0; i < hosts->count; i++) {
        if (host_pattern_covers(&hosts->rules[i]->host, &(struct host_pattern){HOST_EXACT, *host}))
            return true;
    }
    return false;
}

static bool has_place(const struct credential *credential, const char *name)
{
    return credential->place_count && strcmp(credential->places[0].name, name) == 0;
}

static bool check_request(const struct policy *policy, const struct target *target,
                          size_t overrides)
{
    const struct host *host = &target->host;
    const struct rule_query query = {target, &SPAN("PUT"), overrides};
    bool is_named = false, allows = false, has_header = false, has_query = false, adds = false;
    for (size_t i = 0; i < policy->credential_count; i++) {
        const struct credential *c = policy->credentials[i];
        if (!names_host(c, host))
            continue;
        is_named = true;
        allows |= verdict_allows(&c->foreign_ok, &query, UNLIMITED_BUDGET);
        has_header |= has_place(c, "X_Two");
        has_query |= has_place(c, "k_1");
        adds |= c->add.name != NULL;
    }
    assert_int_equal(policy_has_credential_for(policy, host), is_named);
    assert_int_equal(
        policy_find_foreign_ok(policy, &(struct agent){0}, &query, UNLIMITED_BUDGET, NULL), allows);
    assert_int_equal(policy_has_place(policy, host, PLACE_HEADER, SPAN("x-two")), has_header);
    assert_int_equal(policy_has_place(policy, host, PLACE_QUERY, SPAN("K_1")), has_query);
    assert_int_equal(policy_has_place(policy, host, PLACE_HEADER, SPAN("X_ADD")), adds);
    assert_false(policy_has_place(policy, host, PLACE_QUERY, SPAN("X-Add")));
    return allows;
}

static void the_indexes_agree_with_the_credentials(void **state)
{
    static const char *const hosts[] = {"a.x.test", "a.x.test", "c.x.test", "y.test", "other"};
    (void)state;
    size_t allowed = 0;
    for (size_t round = 0; round < 100; round++) {
        AUTO_BUF struct buf text = {0};
        AUTO_POLICY struct policy *policy = random_policy(&text);
        for (size_t i = 0; i < 50; i++) {
            struct target target = {pick(2) ? SPAN("GET") : SPAN("PUT"), SCHEME_HTTPS,
                                    .port = pick(4) ? 443 : 81, .path = span_of(ONE_OF(paths))};
            struct error err;
            assert_true(host_parse(&target.host, span_of(ONE_OF(hosts)), &err));
            allowed += check_request(policy, &target, pick(2));
        }
    }
    assert_in_range(allowed, 200, 4000);
}

static bool clash(const struct credential *a, const struct credential *b)
{
    const struct rule_list *ours = &a->hosts.items[VERDICT_ALLOW];
    const struct rule_list *theirs = &b->hosts.items[VERDICT_ALLOW];
    for (size_t i = 0; a->add.name && b->add.name && i < ours->count * theirs->count; i++) {
        if (rule_overlaps(ours->rules[i % ours->count], theirs->rules[i / ours->count]))
            return true;
    }
    return false;
}

static void two_credentials_cannot_add_one_header_to_one_request(void **state)
{
    (void)state;
    size_t refused = 0;
    for (size_t round = 0; round < 300; round++) {
        AUTO_BUF struct buf text = {0};
        AUTO_POLICY struct policy *plain = random_policy(&text);
        bool has_clash = false;
        buf_add_text(&text, "agents: {a: {credentials: [");
        for (size_t i = 0; i < MIN(plain->credential_count, 5); i++) {
            buf_printf(&text, "%s, ", plain->credentials[i]->name);
            for (size_t j = 0; j < i; j++)
                has_clash |= clash(plain->credentials[j], plain->credentials[i]);
        }
        buf_add_text(&text, "]}}\n");
        struct error err;
        AUTO_POLICY struct policy *granted = policy_from_text(buf_span(&text), "/p", &err);
        assert_int_equal(!granted, has_clash);
        assert_true(granted || strstr(err.text, "both add the header"));
        refused += has_clash;
    }
    assert_in_range(refused, 30, 270);
}

static void no_place_is_too_long_to_be_guarded(void **state)
{
    static const char *const keys[][2] = {
        {"places: ['query:", "']"}, {"places: ['header:", "']"}, {"add: '", ": {secret}'"}};
    (void)state;
    for (size_t i = 0; i < 2 * COUNT_OF(keys); i++) {
        int length = PLACE_NAME_MAX + (int)(i % 2);
        AUTO_FREE char *text =
            mem_format("version: 1\ncredentials: {c: {from: env:K, hosts: [a.test], %s%0*d%s}}",
                       keys[i / 2][0], length, 0, keys[i / 2][1]);
        struct error err;
        AUTO_POLICY struct policy *policy = policy_from_text(span_of(text), "/p", &err);
        assert_int_equal(policy != NULL, length == PLACE_NAME_MAX);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_indexes_agree_with_the_credentials),
        cmocka_unit_test(two_credentials_cannot_add_one_header_to_one_request),
        cmocka_unit_test(no_place_is_too_long_to_be_guarded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
