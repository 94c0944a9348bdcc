/* What the launcher tells the broker about a sandbox, and what the broker makes of it. */
#include "cli/run/description.h"
#include "broker/sandbox_check.h"
#include "ipc/message.h"
#include "policy/file/load.h"
#include "tests/unit/unit.h"

#define PATH_LENGTH 4000

/* Whether a sandbox that shows only so many files takes a policy from a file that it hides. */
static bool takes_reload(size_t mount_count)
{
    json_auto_t *flags = json_array();
    json_auto_t *document = json_object();
    AUTO(plan_free) struct plan plan = {0};
    struct error err;

    for (size_t i = 0; i < mount_count; i++) {
        AUTO_FREE char *path = mem_format("/%0*zu", PATH_LENGTH, i);
        plan_mount(&plan, MOUNT_READ, path, path);
    }
    json_auto_t *description = description_of_access(&(struct run_settings){.sandbox_flags = flags},
                                                     &plan, &(struct job){0});
    AUTO_FREE char *text = json_dumps(description, JSON_COMPACT);
    assert_true(strlen(text) < MESSAGE_MAX);

    AUTO_POLICY struct policy *policy = policy_load(&(struct load_options){.run = document}, &err);
    struct sandbox_check *check = sandbox_check_new(span_of(text), &err);
    assert_true(policy && check);
    bool is_taken = sandbox_check_reload(check, "/nonexistent.yaml", policy, policy, &err);
    sandbox_check_free(check);
    return is_taken;
}

/* bwrap takes minutes to build such a sandbox, so no end-to-end test does. */
TEST(p7_a_sandbox_too_large_for_a_message_counts_as_open)
{
    assert_true(takes_reload(1));
    assert_false(takes_reload(MESSAGE_MAX / PATH_LENGTH));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(p7_a_sandbox_too_large_for_a_message_counts_as_open),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
