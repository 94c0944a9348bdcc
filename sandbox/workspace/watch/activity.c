#include "sandbox/workspace/watch/activity.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

#include "sandbox/control/freeze.h"
#include "sandbox/files/sysfile.h"
#include "sandbox/init/write_tracker.h"

bool activity_open(struct activity *activity, int init, int author, struct error *err)
{
    AUTO_FD int table = -1;
    activity->init = init;
    activity->author = author;
    TRY(activity->writes = writes_new(&table, err));
    return author < 0 || SANDBOX_SEND(author, err, SANDBOX_MSG_WRITES, .fd = table);
}

void activity_free(struct activity *activity)
{
    file_close(&activity->author);
    file_close(&activity->request.fd);
    buf_free(&activity->sample);
    buf_free(&activity->next_sample);
    writes_free(TAKE(activity->writes));
}

void activity_advance(struct activity *activity)
{
    activity->applied = activity->next_applied;
    activity->next_applied = writes_finished(activity->writes);
}

bool activity_has_written(const struct activity *activity, uint64_t directory, const char *name)
{
    return writes_has(activity->writes, WRITES_CHANGED, directory, name, activity->applied);
}

bool activity_has_alias(const struct activity *activity, struct writes_file file)
{
    return writes_has_alias(activity->writes, file) ||
           (file.key && activity->linked_at && file.born <= activity->linked_at);
}

bool activity_was_asleep(struct activity *activity)
{
    AUTO_BUF struct buf now = {0};
    if (activity->was_asleep && activity->needs_sample &&
        !(freezer_sample(activity->init, &now) &&
          span_equal(buf_span(&now), buf_span(&activity->sample)))) {
        activity->was_asleep = false;
        buf_clear(&activity->sample);
    }
    activity->needs_sample = false;
    return activity->was_asleep;
}

bool activity_is_still_asleep(struct activity *activity)
{
    REQUIRE(!activity->woke_later);
    activity->needs_sample = !activity->was_frozen;
    return activity_was_asleep(activity);
}

bool activity_receive(struct activity *activity, struct sandbox_msg *message, int timeout)
{
    if (activity->author < 0 || activity->has_lost_author ||
        TEMP_FAILURE_RETRY(poll(&(struct pollfd){activity->author, POLLIN}, 1, timeout)) <= 0)
        return false;
    activity->has_lost_author = !sandbox_msg_receive(activity->author, message);
    return !activity->has_lost_author;
}

/* Whether the thread sleeps in a kernel function that no system call on a path can reach. */
static bool waits_elsewhere(const struct activity *activity, uint64_t tid)
{
    static const char *const places[] = {
        "futex_",       "ep_poll",        "do_epoll_wait", "poll_schedule_timeout",
        "do_poll",      "do_sys_poll",    "do_select",     "hrtimer_nanosleep",
        "do_nanosleep", "do_wait",        "sigsuspend",    "do_sigtimedwait",
        "pipe_read",    "anon_pipe_read", "unix_stream_",  "inet_csk_accept"};
    AUTO_FREE char *root = freezer_root(activity->init);
    AUTO_FREE char *place = sysfile_readf("%s/proc/%ju/wchan", root, (uintmax_t)tid);

    for (size_t i = 0; i < COUNT_OF(places); i++) {
        if (span_starts_with(span_of(place), span_of(places[i])))
            return true;
    }
    return false;
}

void activity_read_reports(struct activity *activity)
{
    struct error ignored;
    bool may_link = activity->is_linking;

    activity->is_uncertain |= activity->is_busy && !activity->was_frozen;
    for (struct sandbox_msg message; activity_receive(activity, &message, 0);) {
        if (message.option == WRITE_REPORT_BUSY || message.option == WRITE_REPORT_LINKING ||
            message.option == WRITE_REPORT_IDLE)
            activity->is_busy = message.option != WRITE_REPORT_IDLE;
        activity->is_linking =
            activity->is_busy && (activity->is_linking || message.option == WRITE_REPORT_LINKING);
        activity->is_uncertain |= activity->is_busy && !activity->was_frozen;
        may_link |= activity->is_linking;
        if (message.option == WRITE_REPORT_BEGIN || message.option == WRITE_REPORT_REMOVE)
            activity->request = message;
        if (message.option == WRITE_REPORT_INSPECT)
            message.number = waits_elsewhere(activity, message.number);
        if (message.option == WRITE_REPORT_SYNC || message.option == WRITE_REPORT_INSPECT)
            (void)!sandbox_msg_send(activity->author, &message, &ignored);
    }
    if (may_link)
        activity->linked_at = time(NULL);
    may_link |= writes_has(activity->writes, WRITES_LINKED, 0, WRITES_ANY, activity->applied);
    if (may_link && !activity->may_link && !activity->was_frozen) {
        activity->may_link = true;
        activity->links++;
    }
}

void activity_begin_batch(struct activity *activity, bool was_frozen)
{
    activity->was_frozen = was_frozen;
    activity->was_asleep = was_frozen || buf_len(&activity->sample);
    activity->is_uncertain = activity->may_link = false;
}

void activity_end_batch(struct activity *activity)
{
    /* All later events come after this sample. */
    if (buf_len(&activity->next_sample)) {
        buf_free(&activity->sample);
        activity->sample = activity->next_sample;
        activity->next_sample = (struct buf){0};
    }
}

bool activity_sample(struct activity *activity)
{
    buf_clear(&activity->next_sample);
    if (freezer_sample(activity->init, &activity->next_sample))
        return span_equal(buf_span(&activity->next_sample), buf_span(&activity->sample));
    buf_clear(&activity->next_sample);
    return false;
}
