/* Asking a program. tests/e2e/policy/test_services.py has real clients. */
#include "policy/host/program.h"

#include "tests/unit/unit.h"

static bool ask_shell(const char *script, int64_t limit, struct buf *answer, struct error *err)
{
    AUTO_STRLIST struct strlist command = {0};
    strlist_add_once(&command, SPAN("/bin/sh"));
    strlist_add_once(&command, SPAN("-c"));
    strlist_add_once(&command, span_of(script));
    return program_ask(&command, &(struct strlist){0}, NULL, limit, answer, err);
}

TEST(a_program_runs_in_the_root_directory)
{
    AUTO_BUF struct buf answer = {0};
    struct error err;
    assert_true(ask_shell("pwd", 20000, &answer, &err));
    assert_string_equal(buf_text(&answer), "/\n");
}

TEST(a_program_that_hangs_is_ended)
{
    AUTO_BUF struct buf answer = {0};
    struct error err;
    assert_false(ask_shell("sleep 30", 50, &answer, &err));
    assert_string_equal(err.text, "it did not answer in time");
    assert_false(ask_shell("exec >&-; sleep 30", 50, &answer, &err));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_program_runs_in_the_root_directory),
        cmocka_unit_test(a_program_that_hangs_is_ended),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
