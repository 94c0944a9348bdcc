#include "cli/supervisor/signals.h"

#include "common/mem.h"

bool signals_watch(struct signals *signals, struct event_base *loop, int number,
                   event_callback_fn on_signal, void *context, struct error *err)
{
    signals->items[number] = mem_check(evsignal_new(loop, number, on_signal, context));
    return event_add(signals->items[number], NULL) == 0 ||
           FAIL(err, "cannot watch signal %d", number);
}

void signals_unblock(void)
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

void signals_close(struct signals *signals)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);

    for (size_t number = 0; number < COUNT_OF(signals->items); number++) {
        if (signals->items[number])
            event_free(TAKE(signals->items[number]));
    }
}
