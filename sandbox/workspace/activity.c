#include "sandbox/workspace/activity.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

#include "sandbox/freeze.h"
#include "sandbox/init/author.h"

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
    TRY(!activity->woke_later);
    activity->needs_sample = !activity->was_frozen;
    return activity_was_asleep(activity);
}

bool activity_receive(struct activity *activity, struct note *note, int timeout)
{
    if (activity->author < 0 || activity->has_lost_author ||
        TEMP_FAILURE_RETRY(poll(&(struct pollfd){activity->author, POLLIN}, 1, timeout)) <= 0)
        return false;
    activity->has_lost_author = !note_receive(activity->author, note);
    return !activity->has_lost_author;
}

void activity_hear(struct activity *activity)
{
    struct error ignored;
    bool may_link = activity->is_linking;

    activity->is_uncertain |= activity->is_busy && !activity->was_frozen;
    for (struct note note; activity_receive(activity, &note, 0);) {
        if (note.option != AUTHOR_REMOVE)
            activity->is_busy = note.option != AUTHOR_IDLE;
        activity->is_linking =
            activity->is_busy && (activity->is_linking || note.option == AUTHOR_LINKING);
        activity->is_uncertain |= activity->is_busy && !activity->was_frozen;
        may_link |= activity->is_linking;
        if (note.option == AUTHOR_BEGIN || note.option == AUTHOR_REMOVE)
            activity->request = note;
        if (note.option == AUTHOR_SYNC)
            (void)!note_send(activity->author, &note, &ignored);
    }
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
