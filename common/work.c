#include "common/work.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

#include "common/file.h"
#include "common/timer.h"

int thread_start(pthread_t *thread, void *(*run)(void *), void *argument)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return failure;
}

struct work {
    void (*run)(void *), (*done)(void *);
    void *context;
    pthread_t thread;
    int end_fd; /* an eventfd, which the thread signals as it ends */
    struct event *ended;
    void (*discard)(void *);
    atomic_bool is_half_released; /* by the thread or by work_detach; the second one cleans up */
};

static void free_work(struct work *work)
{
    timer_free(work->ended);
    file_close(&work->end_fd);
    mem_free(work);
}

static void *run_thread(void *context)
{
    struct work *work = context;
    work->run(work->context);
    if (atomic_exchange(&work->is_half_released, true)) {
        work->discard(work->context);
        free_work(work);
    } else {
        eventfd_write(work->end_fd, 1);
    }
    return NULL;
}

void work_detach(struct work *work, void (*discard)(void *))
{
    pthread_t thread = work->thread;
    void *context = work->context;

    event_free(TAKE(work->ended));
    work->discard = discard;
    if (atomic_exchange(&work->is_half_released, true)) {
        work_abandon(work);
        discard(context);
    } else {
        pthread_detach(thread);
    }
}

void work_abandon(struct work *work)
{
    if (!work)
        return;
    pthread_join(work->thread, NULL);
    free_work(work);
}

static void on_ended(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct work *work = context;
    void (*done)(void *) = work->done;
    void *done_context = work->context;
    work_abandon(work);
    done(done_context);
}

struct work *work_start(struct event_base *loop, void (*run)(void *), void (*done)(void *),
                        void *context, struct error *err)
{
    int end_fd = eventfd(0, EFD_CLOEXEC);
    if (end_fd >= 0) {
        struct work *work = NEW(struct work);
        *work = (struct work){run, done, context, .end_fd = end_fd};
        work->ended = mem_check(event_new(loop, end_fd, EV_READ, on_ended, work));
        int failure = event_add(work->ended, NULL) < 0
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
