/* The state directory: finding it, live instances, and sockets at long paths. */
#include "common/state.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/supervisor/instance.h"
#include "common/file.h"

static struct error err;
static char top[] = "/tmp/postern-state-XXXXXX";

static void assert_finds(const char *given, const char *expected)
{
    AUTO_FREE char *found = state_find(given, &err);
    assert_string_equal(found ? found : "nothing", expected);
}

static void the_flag_beats_the_variable_beats_the_home(void **state)
{
    (void)state;
    unsetenv("HOME");
    setenv("POSTERN_STATE", "", 1);
    assert_finds(NULL, "nothing");
    setenv("HOME", "/home/someone", 1);
    assert_finds(NULL, "/home/someone/.local/state/postern");
    setenv("POSTERN_STATE", "/variable", 1);
    assert_finds(NULL, "/variable");
    assert_finds("/flag", "/flag");
    assert_finds("", "nothing");
    assert_int_equal(chdir("/dev"), 0);
    assert_finds("near", "/dev/near");
}

static size_t count_live(const char *directory)
{
    AUTO_STRLIST struct strlist ids = {0};
    assert_true(state_list_live(directory, &ids, &err));
    return ids.count;
}

static void an_instance_lives_while_it_holds_its_lock(void **state)
{
    (void)state;
    AUTO_FREE char *directory = state_path(top, "live");
    assert_int_equal(count_live(directory), 0);
    AUTO(instance_close) struct instance *first = instance_open(directory, &err);
    AUTO(instance_close) struct instance *second = instance_open(directory, &err);
    assert_int_equal(count_live(directory), 2);

    AUTO_FREE char *roundabout = mem_format("%s/.", first->id);
    assert_false(state_is_live(directory, roundabout));
    file_close(&first->lock);
    assert_false(state_is_live(directory, first->id));
    assert_true(state_is_live(directory, second->id));

    AUTO_FREE char *dead = state_instance_path(directory, first->id, NULL);
    AUTO_FREE char *unrelated = state_instance_path(directory, "notes", NULL);
    assert_int_equal(mkdir(unrelated, 0700), 0);
    AUTO(instance_close) struct instance *third = instance_open(directory, &err);
    assert_int_equal(count_live(directory), 2);
    assert_int_equal(access(dead, F_OK), -1);
    assert_int_equal(access(unrelated, F_OK), 0);
}

static void a_directory_has_one_serve(void **state)
{
    (void)state;
    AUTO_FREE char *directory = state_path(top, "serve");
    AUTO(instance_close) struct instance *first = instance_open(directory, &err);
    AUTO(instance_close) struct instance *second = instance_open(directory, &err);
    char id[STATE_ID_LENGTH + 1];

    assert_true(instance_claim_serve(first, &err));
    assert_false(instance_claim_serve(second, &err));
    assert_non_null(strstr(err.text, first->id));
    instance_close(&first);
    assert_false(instance_find_serve(directory, id));
    assert_true(instance_claim_serve(second, &err));
    assert_true(instance_find_serve(directory, id));
    assert_string_equal(id, second->id);
}

static void sockets_work_at_every_length(void **state)
{
    (void)state;
    for (int width = 60; width < 250; width++) {
        AUTO_FREE char *directory = mem_format("%s/%0*d", top, width, 0);
        AUTO_FREE char *path = state_path(directory, STATE_ADMIN_SOCKET);
        struct stat status;

        assert_true(file_make_directory(directory, 0700, &err));
        AUTO_FD int listener = state_listen(path, 0600, &err);
        AUTO_FD int client = state_connect(path, &err);
        assert_true(listener >= 0 && client >= 0);
        assert_int_equal(stat(path, &status), 0);
        assert_int_equal(status.st_mode, S_IFSOCK | 0600);
    }
}

static void only_an_abandoned_socket_is_replaced(void **state)
{
    (void)state;
    AUTO_FREE char *path = state_path(top, "a.sock");
    AUTO_FD int first = state_listen(path, 0600, &err);
    assert_int_equal(state_listen(path, 0600, &err), -1);
    file_close(&first);
    assert_int_equal(state_connect(path, &err), -1);
    assert_int_equal(errno, ECONNREFUSED);
    AUTO_FD int second = state_listen(path, 0600, &err);
    assert_true(second >= 0);

    assert_true(file_replace(path, SPAN("precious"), 0600, &err));
    assert_int_equal(state_listen(path, 0600, &err), -1);
    assert_int_equal(state_listen("", 0600, &err), -1);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_flag_beats_the_variable_beats_the_home),
        cmocka_unit_test(an_instance_lives_while_it_holds_its_lock),
        cmocka_unit_test(a_directory_has_one_serve),
        cmocka_unit_test(sockets_work_at_every_length),
        cmocka_unit_test(only_an_abandoned_socket_is_replaced),
    };
    if (!mkdtemp(top))
        return 1;
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    nftw(top, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    return failures;
}
