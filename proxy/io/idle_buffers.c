#include "proxy/io/idle_buffers.h"

#include "proxy/io/task.h"

#define SWEEP_MS 100
/* More than this many are a crowd. */
#define LISTED_MAX 96

static TAILQ_HEAD(sweep_list, sweepable) listed = TAILQ_HEAD_INITIALIZER(listed); /* oldest first */
static size_t listed_count;
static struct task sweeper;

void sweep_remove(struct sweepable *owner)
{
    if (!owner->is_listed)
        return;
    TAILQ_REMOVE(&listed, owner, in_list);
    listed_count--;
    owner->is_listed = false;
}

static void shed(struct sweepable *owner, bool is_quiet)
{
    sweep_remove(owner);
    owner->shed(owner, is_quiet);
}

static void run(struct task *task)
{
    while (listed_count > LISTED_MAX)
        shed(TAILQ_LAST(&listed, sweep_list), false);
    if (!task_is_late(task))
        return;
    for (struct sweepable *owner = TAILQ_FIRST(&listed), *next; owner; owner = next) {
        next = TAILQ_NEXT(owner, in_list);
        if (!owner->was_used)
            shed(owner, true);
        owner->was_used = false;
    }
    task_clear_deadline(task);
    if (listed_count)
        task_set_deadline(task, SWEEP_MS);
}

void sweep_add(struct sweepable *owner)
{
    owner->is_listed = true;
    TAILQ_INSERT_TAIL(&listed, owner, in_list);
    if (!sweeper.run)
        task_init(&sweeper, run);
    if (!sweeper.deadline)
        task_set_deadline(&sweeper, SWEEP_MS);
    if (++listed_count > LISTED_MAX)
        task_wake(&sweeper);
}
