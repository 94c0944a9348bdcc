/* What a policy sums up about its credentials, against asking each of them. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "policy/policy.h"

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

static struct policy *random_policy(void)
{
    AUTO_BUF struct buf text = {0};
    struct error err;
    buf_add_text(&text, "version: 1\ncredentials:\n");
    for (size_t left = 1 + pick(40); left; left--)
        add_random_credential(&text, left);
    struct policy *policy = policy_parse(buf_span(&text), "/p", &err);
    if (!policy)
        fail_msg("%s", err.text);
    return policy;
}

static bool has_place(const struct credential *credential, const char *name)
{
    return credential->place_count && strcmp(credential->places[0].name, name) == 0;
}

static bool check_request(const struct policy *policy, const struct target *target,
                          size_t overrides)
{
    struct host_cursor cursor = host_cursor_at(&target->host);
    bool is_named = false, allows = false, has_header = false, has_query = false, adds = false;
    for (const struct credential *c;
         (c = policy_next_credential(policy, &target->host, &cursor));) {
        is_named = true;
        allows |= verdict_allows(&c->foreign_ok, target, &SPAN("PUT"), overrides);
        has_header |= has_place(c, "X_Two");
        has_query |= has_place(c, "k_1");
        adds |= c->add.name != NULL;
    }
    struct host_guards guards;
    guards_find(&policy->guards, &target->host, &guards);
    assert_int_equal(guards.count > 0, is_named);
    assert_int_equal(
        guards_allow_foreign(&guards, policy, &(struct agent){0}, target, &SPAN("PUT"), overrides),
        allows);
    assert_int_equal(guards_have_place(&guards, PLACE_HEADER, SPAN("x-two")), has_header);
    assert_int_equal(guards_have_place(&guards, PLACE_QUERY, SPAN("K_1")), has_query);
    assert_int_equal(guards_have_place(&guards, PLACE_HEADER, SPAN("X_ADD")), adds);
    assert_false(guards_have_place(&guards, PLACE_QUERY, SPAN("X-Add")));
    return allows;
}

static void guards_say_what_the_credentials_would(void **state)
{
    static const char *const hosts[] = {"a.x.test", "a.x.test", "c.x.test", "y.test", "other"};
    (void)state;
    size_t allowed = 0;
    for (size_t round = 0; round < 100; round++) {
        AUTO_POLICY struct policy *policy = random_policy();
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

static void a_rival_is_found_whenever_a_pair_clashes(void **state)
{
    (void)state;
    size_t rivals = 0;
    for (size_t round = 0; round < 200; round++) {
        AUTO_POLICY struct policy *policy = random_policy();
        struct additions additions = {0};
        for (size_t i = 0; i < policy->credential_count; i++) {
            const struct credential *next = policy->credentials[i];
            const struct credential *rival = additions_find_rival(&additions, next);
            assert_true(!rival || clash(rival, next));
            for (size_t j = 0; !rival && j < i; j++)
                assert_false(clash(policy->credentials[j], next));
            rivals += rival != NULL;
            additions_add(&additions, next);
        }
        additions_free(&additions);
    }
    assert_in_range(rivals, 200, 3000);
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
        AUTO_POLICY struct policy *policy = policy_parse(span_of(text), "/p", &err);
        assert_int_equal(policy != NULL, length == PLACE_NAME_MAX);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(guards_say_what_the_credentials_would),
        cmocka_unit_test(a_rival_is_found_whenever_a_pair_clashes),
        cmocka_unit_test(no_place_is_too_long_to_be_guarded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
