/* Starting a program. */
#include "tests/unit/unit.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/file.h"
#include "common/spawn.h"

TEST(a_child_has_only_the_descriptors_that_are_named)
{
    AUTO_BUF struct buf output = {0};
    struct error err;
    int ends[2], status;
    char script[] = "for n in 0 1 2 3 4 5 6 7 8 9; do readlink /proc/$$/fd/$n >/dev/null && "
                    "echo $n; done; readlink /proc/$$/fd/2; pwd; echo $HOME";
    AUTO_FD int stray = dup2(STDERR_FILENO, 9);
    assert_int_equal(pipe(ends), 0);
    AUTO_FD int reader = ends[0];

    pid_t pid = spawn_process(
        &(struct spawn_options){"/bin/sh", (char *[]){(char *)"sh", (char *)"-c", script, NULL},
                                .directory = "/usr", .fds = {[1] = ends[1], [4] = stray}},
        &err);
    close(ends[1]);
    assert_true(file_read_fd(reader, KIB, &output, &err));
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_string_equal(buf_text(&output), "0\n1\n2\n4\n/dev/null\n/usr\n\n");
}

TEST(a_program_that_cannot_be_executed_is_an_error)
{
    struct error err;
    assert_int_equal(spawn_process(&(struct spawn_options){"/nonexistent"}, &err), -1);
    assert_int_equal(errno, ENOENT);
    assert_string_equal(err.text, "cannot start /nonexistent: No such file or directory");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_child_has_only_the_descriptors_that_are_named),
        cmocka_unit_test(a_program_that_cannot_be_executed_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
