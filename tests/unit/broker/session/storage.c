/* An agent hears that it has given something up only when the disk has that too. */
#include <errno.h>
#include <limits.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/syscall.h>

#include "tests/unit/broker/fixture.h"

#define NARROW "/v1/session/narrow"
#define SYNCS_PER_SAVE 2 /* the file, and its directory */

static sem_t syncs;
static atomic_bool is_slow, is_broken;
static atomic_int syncs_on_loop, syncs_elsewhere;

/* A slow disk holds each thread that syncs a session until the test lets it go on. */
int fsync(int fd)
{
    char path[PATH_MAX] = "";
    AUTO_FREE char *link = mem_format("/proc/self/fd/%d", fd);
    *(syscall(SYS_gettid) == getpid() ? &syncs_on_loop : &syncs_elsewhere) += 1;
    if (!is_slow || syscall(SYS_gettid) == getpid() || readlink(link, path, sizeof path - 1) < 0 ||
        !strstr(path, "/" STATE_SERVE))
        return 0;
    sem_wait(&syncs);
    errno = EIO;
    return is_broken ? -1 : 0;
}

static void finish_a_save(void)
{
    for (int i = 0; i < SYNCS_PER_SAVE; i++)
        sem_post(&syncs);
}

static void call_unanswered(const char *method, const char *path, const char *body)
{
    rig_call(method, path, body);
    assert_int_equal(rig.heard[MESSAGE_REPLY] + rig.heard[MESSAGE_REFUSE], 0);
}

static void expect_answers(unsigned count, unsigned status)
{
    memset(rig.heard, 0, sizeof rig.heard);
    finish_a_save();
    rig_await_answer();
    assert_int_equal(rig.heard[MESSAGE_REPLY] + rig.heard[MESSAGE_REFUSE], count);
    assert_int_equal(rig.status, status);
}

TEST(a_narrowing_holds_at_once_and_is_answered_after_its_own_sync)
{
    call_unanswered("POST", NARROW, "{\"scope\":[\"api.test\"]}");
    assert_int_equal(get("other.test/", NULL), REFUSAL_NOT_ALLOWED);
    call_unanswered("POST", NARROW, "{\"scope\":[]}");
    call_unanswered("POST", NARROW, "{\"scope\":[]}");
    expect_answers(1, 204);
    expect_answers(2, 204);
}

TEST(a_revocation_waits_too)
{
    const char *id = json_text(json_object_get(rig.session, "placeholder_ids"), "main");
    AUTO_FREE char *path = mem_format("/v1/tokens/%s", id);
    call_unanswered("DELETE", path, NULL);
    expect_answers(1, 204);
}

TEST(what_can_be_neither_synced_nor_removed_is_not_acknowledged)
{
    is_broken = true;
    call_unanswered("POST", NARROW, "{\"scope\":[]}");
    expect_answers(1, 503);
    agent(503, "POST", NARROW, "{\"scope\":[]}");
}

TEST(a_new_proxy_gets_no_answer_that_was_for_the_old)
{
    call_unanswered("POST", NARROW, "{\"scope\":[]}");
    rig_greet();
    call_unanswered("POST", NARROW, "{\"scope\":[]}");
    expect_answers(1, 204);
}

TEST(only_so_many_calls_wait)
{
    for (size_t i = 0; i < STORAGE_WAITERS_MAX; i++)
        call_unanswered("POST", NARROW, "{\"scope\":[]}");
    agent(503, "POST", NARROW, "{\"scope\":[]}");
}

TEST(an_agents_changes_are_synced_off_the_loop)
{
    const char *id = json_text(json_object_get(rig.session, "placeholder_ids"), "main");
    AUTO_FREE char *placeholder = mem_format("/v1/tokens/%s", id);

    is_slow = false;
    syncs_on_loop = syncs_elsewhere = 0;
    agent(204, "DELETE", placeholder, NULL);
    for (int i = 0; i < 20; i++)
        agent(204, "POST", "/v1/session/narrow", "{\"scope\":[\"api.test\"]}");
    assert_int_equal(syncs_on_loop, 0);

    rig_restart();
    assert_true(syncs_elsewhere >= 2);
    assert_int_equal(get("other.test/", NULL), REFUSAL_NOT_ALLOWED);
    assert_int_equal(get("api.test/v1/x", env_of("MAIN")), REFUSAL_TOKEN_INVALID);

    syncs_on_loop = 0;
    AUTO_FREE char *narrow = mem_format("%s/narrow", path_of_id("/v1/sessions", rig.session));
    admin(204, "POST", narrow, "{\"scope\":[]}");
    assert_int_equal(syncs_on_loop, 2);
}

static int start(void **state)
{
    is_slow = is_broken = false;
    rig_start(state);
    is_slow = true;
    return sem_init(&syncs, 0, 0);
}

static int stop(void **state)
{
    is_slow = false;
    finish_a_save();
    return rig_stop(state);
}

#define SLOW_DISK_TEST(test) cmocka_unit_test_setup_teardown(test, start, stop)

int main(void)
{
    const struct CMUnitTest tests[] = {
        SLOW_DISK_TEST(a_narrowing_holds_at_once_and_is_answered_after_its_own_sync),
        SLOW_DISK_TEST(a_revocation_waits_too),
        SLOW_DISK_TEST(what_can_be_neither_synced_nor_removed_is_not_acknowledged),
        SLOW_DISK_TEST(a_new_proxy_gets_no_answer_that_was_for_the_old),
        SLOW_DISK_TEST(only_so_many_calls_wait),
        SLOW_DISK_TEST(an_agents_changes_are_synced_off_the_loop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
