#include <stdlib.h>
#include <unistd.h>

#include "cli/serve/watch.h"
#include "common/file.h"
#include "tests/unit/unit.h"

static void count(void *context)
{
    (*(int *)context)++;
}

TEST(a_file_that_is_still_growing_is_not_reported)
{
    char path[] = "/tmp/postern-watch-XXXXXX";
    AUTO_FD int fd = mkstemp(path);
    struct event_base *loop = event_base_new();
    int changes = 0;
    struct file_watch *watch = file_watch_new(loop, path, count, &changes);

    assert_int_equal(write(fd, "allow", 5), 5);
    event_base_loop(loop, EVLOOP_ONCE);
    assert_int_equal(changes, 0);
    event_base_loop(loop, EVLOOP_ONCE);
    assert_int_equal(changes, 1);

    file_watch_free(watch);
    event_base_free(loop);
    unlink(path);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_file_that_is_still_growing_is_not_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
