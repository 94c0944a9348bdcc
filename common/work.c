#include "common/work.h"

#include <errno.h>
#include <sys/eventfd.h>

#include "common/file.h"
#include "common/thread.h"

struct work {
    void (*run)(void *), (*done)(void *);
    void *context;
    pthread_t thread;
    int bell;
    struct event *rung;
};

static void *run_thread(void *context)
{
    struct work *work = context;
    work->run(work->context);
    eventfd_write(work->bell, 1);
    return NULL;
}

static void free_work(struct work *work)
{
    event_free(work->rung);
    file_close(&work->bell);
    mem_free(work);
}

void work_abandon(struct work *work)
{
    if (!work)
        return;
    pthread_join(work->thread, NULL);
    free_work(work);
}

static void on_rung(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct work ended = *(struct work *)context;
    work_abandon(context);
    ended.done(ended.context);
}

struct work *work_start(struct event_base *loop, void (*run)(void *), void (*done)(void *),
                        void *context, struct error *err)
{
    int bell = eventfd(0, EFD_CLOEXEC);
    if (bell >= 0) {
        struct work *work = NEW(struct work);
        *work = (struct work){run, done, context, .bell = bell};
        work->rung = mem_check(event_new(loop, bell, EV_READ, on_rung, work));
        int failure = event_add(work->rung, NULL) < 0
                          ? ENOMEM
                          : thread_start(&work->thread, run_thread, work);
        if (!failure)
            return work;
        free_work(work);
        errno = failure;
    }
    error_format_errno(err, "cannot start a thread");
    return NULL;
}
