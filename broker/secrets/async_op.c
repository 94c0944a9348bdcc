#include "broker/secrets/async_op.h"

#include "common/timer.h"

static void on_delivery(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct async_op *op = context;
    event_free(TAKE(op->delivery));
    op->status = op->result;
    if (op->done)
        op->done(op->context);
}

struct async_op *async_begin(struct async_op *op, struct event_base *loop, async_fn *done,
                             void *context)
{
    async_clear(op);
    op->status = ASYNC_RUNNING;
    op->done = done;
    op->context = context;
    op->delivery = mem_check(evtimer_new(loop, on_delivery, op));
    return op;
}

void async_finish(struct async_op *op, enum async_status status)
{
    op->cancel = NULL;
    op->result = status;
    event_active(op->delivery, EV_TIMEOUT, 0);
}

void async_run(struct async_op *op)
{
    while (op->status == ASYNC_RUNNING) {
        if (event_base_loop(event_get_base(op->delivery), EVLOOP_ONCE) != 0)
            log_fatal("the event loop has failed");
    }
}

bool async_wait(struct async_op *op, struct error *err)
{
    async_run(op);
    return op->status == ASYNC_OK || FAIL(err, "%s", op->err.text);
}

void async_clear(struct async_op *op)
{
    if (op->cancel)
        op->cancel(op->job);
    timer_free(op->delivery);
    secret_unref(op->value);
    buf_free(&op->text);
    *op = (struct async_op){0};
}

static void on_timeout(evutil_socket_t fd, short what, void *has_timed_out)
{
    (void)fd, (void)what;
    *(bool *)has_timed_out = true;
}

bool async_drain(struct event_base *loop, bool (*is_busy)(const void *context), const void *context,
                 int64_t timeout)
{
    bool has_timed_out = false;
    struct event *timer = mem_check(evtimer_new(loop, on_timeout, &has_timed_out));

    timer_set(timer, timeout);
    while (!has_timed_out && is_busy(context) && event_base_loop(loop, EVLOOP_ONCE) == 0)
        continue;
    timer_free(timer);
    return !is_busy(context);
}
