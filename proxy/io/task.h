/*
 * The proxy's unit of work. Event callbacks and other objects only wake a task; its `run` function
 * does the work later, from the loop, so nothing is ever entered twice or freed under a caller. An
 * object frees itself only in its own `run`.
 */
#pragma once

#include <event2/event.h>
#include <event2/event_struct.h>
#include <sys/queue.h>

#include "common/base.h"

struct task {
    void (*run)(struct task *);
    TAILQ_ENTRY(task) queue;
    bool is_queued;
    int64_t deadline;  /* 0 for none */
    int64_t timer_due; /* 0 when the timer is not set; never after `deadline` */
    struct event timer;
};

struct event_base *task_loop(void);
/* clock_steady at the start of this turn. */
int64_t task_now(void);

/* Waits for events, unless there is work to do, and runs tasks for as long as `may_run` says so. */
void task_turn(bool (*may_run)(void));

void task_init(struct task *task, void (*run)(struct task *));
/* Call it before the task's memory is freed. */
void task_end(struct task *task);

/* `task` may be NULL. */
void task_wake(struct task *task);

/* Wakes the task after `ms`, in place of any earlier deadline. Cheap enough for every read. */
void task_set_deadline(struct task *task, uint64_t ms);
void task_clear_deadline(struct task *task);
bool task_is_late(const struct task *task);
