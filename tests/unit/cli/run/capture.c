/* A sandbox's plan: which mount governs a path, and the listeners that rules need. */
#include "cli/run/capture.h"
#include "common/file.h"
#include "tests/unit/unit.h"

TEST(the_innermost_mount_governs)
{
    AUTO(plan_free) struct plan plan = {0};
    plan_mount(&plan, MOUNT_HIDDEN, "/a/b/c", NULL);
    plan_mount(&plan, MOUNT_READ, "/a", "/a");
    plan_mount(&plan, MOUNT_WRITE, "/a/b", "/a/b");
    plan_mount(&plan, MOUNT_WRITE, "/home", "/elsewhere");

    assert_true(plan_lets_write(&plan, "/a/b/cd"));
    assert_true(plan_shows(&plan, "/a/bc") && !plan_lets_write(&plan, "/a/bc"));
    assert_false(plan_shows(&plan, "/a/b/c/d") || plan_shows(&plan, "/ab"));
    assert_false(plan_shows(&plan, "/home/file"));
    plan_mount(&plan, MOUNT_READ, "/a/b", "/a/b");
    assert_false(plan_lets_write(&plan, "/a/b/cd"));
    assert_int_equal(plan.mount_count, 4);
    assert_string_equal(plan.mounts[2].path, "/a/b/c");
}

TEST(a_mount_under_a_late_one_is_late_too)
{
    AUTO(plan_free) struct plan plan = {.directory = mem_strdup("/a/b")};
    plan_mount(&plan, MOUNT_READ, "/a/b/c/d", "/a/b/c/d");
    plan_mount(&plan, MOUNT_READ, "/a/b/c-d", "/a/b/c-d");
    plan_mount_late(&plan, MOUNT_WRITE, "/a/b/c", "/private");
    plan_mount_late(&plan, MOUNT_WRITE, "/a", "/a");

    assert_true(plan_is_late(&plan, plan_mount_over(&plan, "/a/b/c/d")));
    assert_false(plan_is_late(&plan, plan_mount_over(&plan, "/a/b/c-d")));
    /* It would cover the working directory. */
    assert_false(plan_is_late(&plan, plan_mount_over(&plan, "/a")));
}

TEST(words_travel_unchanged)
{
    AUTO_STRLIST struct strlist sent = {0};
    AUTO_STRLIST struct strlist got = {0};
    struct error err;

    for (int i = 0; i < 100; i++)
        STRLIST_ADD(&sent, "\xff\n", "");
    AUTO_FD int fd = strlist_pack(&sent, &err);
    assert_true(strlist_unpack(&got, fd, &err));
    assert_int_equal(got.count, sent.count);
    for (size_t i = 0; i < got.count; i++)
        assert_string_equal(got.items[i], sent.items[i]);
    assert_null(got.items[got.count]);
}

static const char *host_at(const struct plan *plan, const char *text, uint16_t port)
{
    struct address address;
    assert_true(address_parse(&address, span_of(text)));
    for (size_t i = 0; i < plan->listener_count; i++) {
        if (address_equal(&plan->listeners[i].address, &address) && plan->listeners[i].port == port)
            return plan->listeners[i].host;
    }
    return "none";
}

TEST(a_tunnel_has_its_own_address_on_every_port)
{
    AUTO(plan_free) struct plan plan = {0};
    AUTO_RULE_SET struct rule_set rules = {0};
    struct error err;

    assert_non_null(rule_set_add(&rules, VERDICT_ALLOW, SPAN("tcp://db.test:5432"), &err));
    assert_non_null(rule_set_add(&rules, VERDICT_ASK, SPAN("*.test:8443"), &err));
    assert_non_null(rule_set_add(&rules, VERDICT_DENY, SPAN("a.test:9443"), &err));
    assert_true(capture_plan(&plan, &rules, &err));

    assert_string_equal(host_at(&plan, "198.18.0.1", 8443), "");
    assert_string_equal(host_at(&plan, "198.18.0.1", 9443), "none");
    assert_string_equal(host_at(&plan, "198.18.0.2", 5432), "db.test");
    assert_string_equal(host_at(&plan, "198.18.0.2", 8443), "db.test");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_innermost_mount_governs),
        cmocka_unit_test(a_mount_under_a_late_one_is_late_too),
        cmocka_unit_test(words_travel_unchanged),
        cmocka_unit_test(a_tunnel_has_its_own_address_on_every_port),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
