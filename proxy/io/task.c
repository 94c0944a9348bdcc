#include "proxy/io/task.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/timer.h"

/* After this many, the loop looks at the sockets and the channel again. */
#define RUNS_PER_TURN 4096

static TAILQ_HEAD(, task) awake = TAILQ_HEAD_INITIALIZER(awake);
static int64_t now;

struct event_base *task_loop(void)
{
    static struct event_base *loop;
    if (!loop) {
        loop = event_base_new();
        if (!loop)
            log_fatal("cannot make the event loop");
        now = clock_steady();
    }
    return loop;
}

int64_t task_now(void)
{
    return now;
}

static void dequeue(struct task *task)
{
    if (task->is_queued)
        TAILQ_REMOVE(&awake, task, queue);
    task->is_queued = false;
}

void task_turn(bool (*may_run)(void))
{
    bool has_work = !TAILQ_EMPTY(&awake) && may_run();
    if (event_base_loop(task_loop(), EVLOOP_ONCE | (has_work ? EVLOOP_NONBLOCK : 0)) < 0)
        log_fatal("the event loop failed");
    now = clock_steady();
    for (int runs = 0; runs < RUNS_PER_TURN && !TAILQ_EMPTY(&awake) && may_run(); runs++) {
        struct task *task = TAILQ_FIRST(&awake);
        dequeue(task);
        task->run(task);
    }
}

static void set_timer(struct task *task)
{
    task->timer_due = task->deadline;
    timer_set(&task->timer, MAX(task->deadline - now, 1));
}

/* A deadline that moves later leaves the timer alone, so the timer may be early. */
static void on_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct task *task = context;

    now = clock_steady();
    task->timer_due = 0;
    if (task_is_late(task))
        task_wake(task);
    else if (task->deadline)
        set_timer(task);
}

void task_init(struct task *task, void (*run)(struct task *))
{
    *task = (struct task){.run = run};
    evtimer_assign(&task->timer, task_loop(), on_timer, task);
}

void task_end(struct task *task)
{
    dequeue(task);
    if (task->timer_due)
        event_del(&task->timer);
}

void task_wake(struct task *task)
{
    if (!task || task->is_queued)
        return;
    task->is_queued = true;
    TAILQ_INSERT_TAIL(&awake, task, queue);
}

void task_set_deadline(struct task *task, uint64_t ms)
{
    task->deadline = now + (int64_t)ms;
    if (!task->timer_due || task->timer_due > task->deadline)
        set_timer(task);
}

void task_clear_deadline(struct task *task)
{
    task->deadline = 0;
}

bool task_is_late(const struct task *task)
{
    return task->deadline && now >= task->deadline;
}
