/* Many requests for an upstream that refuses connections, on a port that the test holds. */
#include <netinet/in.h>

#include "common/file.h"
#include "proxy/upstream/pool.h"
#include "tests/unit/unit.h"

#define WAITERS 200

struct waiter {
    struct task task;
    struct pool_request request;
    bool gives_up;
};

static struct pool *pool;
static size_t runs, left;

static void run(struct task *task)
{
    struct waiter *self = CONTAINER_OF(task, struct waiter, task);
    struct failure failure = {0};

    runs++;
    if (!self->gives_up || !self->request.group)
        assert_null(pool_acquire(pool, &self->request, NULL, false, &failure));
    else
        failure_set(&failure, REFUSAL_CLIENT_CLOSED, "the client has gone");
    if (!failure.refusal)
        return;
    failure_free(&failure);
    pool_cancel(&self->request);
    task_end(task);
    left--;
}

static bool always(void)
{
    return true;
}

static void do_nothing(struct task *task)
{
    (void)task;
}

TEST(a_failed_dial_wakes_one_waiter_and_none_is_forgotten)
{
    static struct waiter waiters[WAITERS];
    struct sockaddr_in closed = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    struct route route = {.session = 1, .scheme = SCHEME_HTTPS, .any_address = true};
    struct task timeout;
    struct error err;

    AUTO_FD int fd = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(bind(fd, (struct sockaddr *)&closed, sizeof closed), 0);
    assert_int_equal(getsockname(fd, (struct sockaddr *)&closed, &(socklen_t){sizeof closed}), 0);
    assert_true(host_parse(&route.host, SPAN("127.0.0.1"), &err));
    route.dial_host = route.host;
    route.dial_port = ntohs(closed.sin_port);

    pool = pool_new(dialer_new(resolver_new()));
    for (left = 0; left < WAITERS; left++) {
        struct waiter *waiter = &waiters[left];
        task_init(&waiter->task, run);
        waiter->request = (struct pool_request){.route = route, .task = &waiter->task};
        waiter->gives_up = left % 10 == 5;
        task_wake(&waiter->task);
    }
    task_init(&timeout, do_nothing);
    task_set_deadline(&timeout, 20000);
    while (left && !task_is_late(&timeout))
        task_turn(always);
    task_end(&timeout);
    assert_int_equal(left, 0);
    assert_in_range(runs, WAITERS, 3 * WAITERS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_failed_dial_wakes_one_waiter_and_none_is_forgotten),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
