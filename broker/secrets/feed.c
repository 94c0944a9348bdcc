#include "broker/secrets/feed.h"

#include <sys/stat.h>

#include "broker/secrets/sources/source.h"
#include "common/secret.h"

#define BACK_OFF_MAX (30 * CLOCK_SECOND)
/* How long a file is left unread after it was replaced. */
#define REPLACED_REST 150
#define UNSETTLED_WAIT 50

int64_t feed_back_off(unsigned failures)
{
    return MIN(CLOCK_SECOND << MIN(failures - 1, 10U), BACK_OFF_MAX);
}

bool feed_accepts(const struct kind_input *terms, const struct source *source,
                  const struct errand *errand)
{
    return errand->outcome == ERRAND_OK || (errand->outcome == ERRAND_ABSENT &&
                                            terms->may_be_absent && source->kind == SOURCE_STORE);
}

bool feed_has_come(const struct feed *feed, int64_t since)
{
    return feed->came_at && feed->came_at >= since;
}

bool feed_is_usable(const struct feed *feed, int64_t since, int64_t now)
{
    return !feed->source.where || now < feed->valid_until || feed_has_come(feed, since);
}

bool feed_is_worth_a_timer(const struct feed *feed)
{
    return feed->source.kind == SOURCE_VAULT || feed->source.cache >= CLOCK_SECOND;
}

void feed_void(struct feed *feed)
{
    secure_free(TAKE(feed->text));
    feed->valid_until = feed->grace = feed->came_at = 0;
}

bool feed_bind(struct feed *feed, const struct source *source, struct kind_input terms)
{
    bool is_same =
        source_equal(&feed->source, source ?: &(struct source){0}) && feed->terms.use == terms.use;
    errand_drop(&feed->errand);
    feed->is_looking = false;
    feed->failures = 0;
    feed->came_at = 0;
    feed->terms = terms;
    feed->look_at = source ? 0 : ERRAND_FOREVER;
    if (is_same)
        return true;

    feed_void(feed);
    feed->is_remote = false;
    source_free(&feed->source);
    if (source)
        source_copy(&feed->source, source);
    return false;
}

static bool differs(const struct feed *feed, const struct errand *errand)
{
    return !span_equal(span_of(feed->text), buf_span(&errand->bytes));
}

static bool keep(struct feed *feed, struct errand *errand, int64_t now)
{
    bool is_absent = errand->outcome == ERRAND_ABSENT;
    if (differs(feed, errand)) {
        char *text = is_absent ? NULL : secure_dup(buf_span(&errand->bytes), &errand->err);
        REQUIRE(is_absent || text);
        secure_free(feed->text);
        feed->text = text;
    }
    feed->failures = 0;
    feed->look_at = now + (is_absent ? SOURCE_LOCAL_FRESH : errand->fresh_for);
    feed->valid_until = now + (is_absent ? ERRAND_FOREVER : errand->valid_for);
    feed->grace = errand->grace;
    feed->came_at = now;
    feed->is_remote = errand->is_remote;
    /* What has no end of its own, as a file has none, may have been gone for all of an idle time.
     */
    if (feed->grace && errand->valid_for > ERRAND_FOREVER / 2) {
        feed->valid_until = feed->look_at + feed->grace;
        feed->grace = 0;
    }
    return true;
}

void feed_take(struct feed *feed, struct errand *errand)
{
    int64_t now = clock_steady();
    bool has_changed = differs(feed, errand);

    if (feed_accepts(&feed->terms, &feed->source, errand) && keep(feed, errand, now)) {
        feed->looked(feed, has_changed, NULL);
        return;
    }
    if (errand->outcome != ERRAND_FAILED)
        feed_void(feed);
    feed->failures++;
    feed->came_at = 0;
    feed->look_at = now + (feed->is_quick ? SOURCE_LOCAL_FRESH : feed_back_off(feed->failures));
    feed->looked(feed, false, &errand->err);
}

static void on_fetched(struct errand *errand)
{
    struct feed *feed = CONTAINER_OF(errand, struct feed, errand);
    int64_t now = clock_steady();
    feed->is_looking = false;

    if (errand->outcome == ERRAND_OK && errand->is_unsettled && feed->text &&
        differs(feed, errand)) {
        feed->look_at = now + UNSETTLED_WAIT;
        feed->valid_until = now + errand->grace;
    } else {
        feed_take(feed, errand);
    }
    errand_drop(errand);
}

/*
 * A run's launcher takes a moment to hide a file that was replaced, and cannot tell our read in
 * that moment from the agent's. A value that new would count as unsettled anyway.
 */
static bool was_just_replaced(const struct feed *feed)
{
    struct stat status;
    REQUIRE((feed->source.kind == SOURCE_FILE || feed->source.kind == SOURCE_DOTENV) &&
            !feed->is_remote && stat(feed->source.where, &status) == 0);
    int64_t age =
        clock_wall() - (status.st_ctim.tv_sec * CLOCK_SECOND + status.st_ctim.tv_nsec / 1000000);
    return age >= 0 && age < REPLACED_REST;
}

void feed_look(struct feed *feed, struct sources *sources, int64_t now)
{
    /* It runs from the first look after a success, if that begins while the value is valid. */
    if (feed->grace && now < feed->valid_until)
        feed->valid_until = now + feed->grace;
    feed->grace = 0;
    if (feed->text && now + UNSETTLED_WAIT < feed->valid_until &&
        now < feed->came_at + CLOCK_SECOND && was_just_replaced(feed)) {
        feed->look_at = now + UNSETTLED_WAIT;
        return;
    }

    feed->is_quick = !feed->is_remote && sources_is_quick(sources->policy, &feed->source);
    feed->is_looking = true;
    feed->errand.done = on_fetched;
    if (feed->is_remote)
        sources_fetch_aside(sources, &feed->source, feed->terms.use, &feed->errand);
    else
        sources_fetch(sources, &feed->source, feed->terms.use, &feed->errand);
}
