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

/* A slow disk holds each thread that syncs a session until the test lets it go on. */
int fsync(int fd)
{
    char path[PATH_MAX] = "";
    AUTO_FREE char *link = mem_format("/proc/self/fd/%d", fd);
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

static void a_narrowing_holds_at_once_and_is_answered_after_its_own_sync(void **state)
{
    (void)state;
    call_unanswered("POST", NARROW, "{\"scope\":[\"api.test\"]}");
    assert_int_equal(get("other.test/", NULL), REFUSAL_NOT_ALLOWED);
    call_unanswered("POST", NARROW, "{\"scope\":[]}");
    call_unanswered("POST", NARROW, "{\"scope\":[]}");
    expect_answers(1, 204);
    expect_answers(2, 204);
}

static void a_revocation_waits_too(void **state)
{
    (void)state;
    const char *id = json_text(json_object_get(rig.session, "placeholder_ids"), "main");
    AUTO_FREE char *path = mem_format("/v1/tokens/%s", id);
    call_unanswered("DELETE", path, NULL);
    expect_answers(1, 204);
}

static void what_can_be_neither_synced_nor_removed_is_not_acknowledged(void **state)
{
    (void)state;
    is_broken = true;
    call_unanswered("POST", NARROW, "{\"scope\":[]}");
    expect_answers(1, 503);
    agent(503, "POST", NARROW, "{\"scope\":[]}");
}

static void a_new_proxy_gets_no_answer_that_was_for_the_old(void **state)
{
    (void)state;
    call_unanswered("POST", NARROW, "{\"scope\":[]}");
    rig_greet();
    call_unanswered("POST", NARROW, "{\"scope\":[]}");
    expect_answers(1, 204);
}

static void only_so_many_calls_wait(void **state)
{
    (void)state;
    for (size_t i = 0; i < SAVED_WAITERS_MAX; i++)
        call_unanswered("POST", NARROW, "{\"scope\":[]}");
    agent(503, "POST", NARROW, "{\"scope\":[]}");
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

#define TEST(test) cmocka_unit_test_setup_teardown(test, start, stop)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_narrowing_holds_at_once_and_is_answered_after_its_own_sync),
        TEST(a_revocation_waits_too),
        TEST(what_can_be_neither_synced_nor_removed_is_not_acknowledged),
        TEST(a_new_proxy_gets_no_answer_that_was_for_the_old),
        TEST(only_so_many_calls_wait),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
