#include "cli/serve/watch.h"

#include "common/file.h"
#include "common/mem.h"
#include "common/timer.h"

#define POLL_MS 500

struct file_watch {
    const char *path;
    void (*on_change)(void *);
    void *context;
    struct event *timer;
    struct file_stamp reported, last;
};

static void on_time(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct file_watch *watch = context;
    struct file_stamp now = file_stamp_of(watch->path);
    /* P7: a half-written policy can be valid and lack its `deny` rules, so wait for a pause. */
    bool is_stable = file_stamp_equal(&now, &watch->last);

    watch->last = now;
    timer_set(watch->timer, POLL_MS);
    if (is_stable && !file_stamp_equal(&now, &watch->reported)) {
        watch->reported = now;
        watch->on_change(watch->context);
    }
}

struct file_watch *file_watch_new(struct event_base *loop, const char *path,
                                  void (*on_change)(void *), void *context)
{
    struct file_watch *watch = NEW(struct file_watch);
    *watch =
        (struct file_watch){path, on_change, context, mem_check(evtimer_new(loop, on_time, watch))};
    watch->reported = watch->last = file_stamp_of(path);
    timer_set(watch->timer, POLL_MS);
    return watch;
}

void file_watch_free(struct file_watch *watch)
{
    if (!watch)
        return;
    event_free(watch->timer);
    mem_free(watch);
}
