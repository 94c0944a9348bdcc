/*
 * A leaky bucket, which holds something to a rate and allows a burst. What is spent fills it, and
 * time on the steady clock empties it. A zeroed struct is empty.
 */
#pragma once

#include "common/base.h"

struct rate_limiter {
    double level;
    int64_t time;   /* of `level` */
    uint64_t burst; /* in the last terms */
};

struct rate_limiter_terms {
    uint64_t amount; /* so much in each period */
    int64_t period;  /* in milliseconds */
    uint64_t burst;  /* and so much at once */
};

/* Whether one more may be spent. The terms may differ from call to call. */
static inline bool rate_limiter_has_room(struct rate_limiter *limiter,
                                         struct rate_limiter_terms terms, int64_t now)
{
    /* What was spent within wider terms is no debt under narrower ones. */
    if (terms.burst < limiter->burst)
        limiter->level = MIN(limiter->level, (double)terms.burst);
    limiter->burst = terms.burst;
    if (now > limiter->time) {
        double drained =
            (double)(now - limiter->time) * (double)terms.amount / (double)terms.period;
        limiter->level = MAX(limiter->level - drained, 0);
        limiter->time = now;
    }
    return limiter->level + 1 <= (double)terms.burst;
}

/* For a cost that is known only afterwards. It may overfill the bucket, which then takes longer. */
static inline void rate_limiter_spend(struct rate_limiter *limiter, uint64_t cost)
{
    limiter->level += (double)cost;
}

/* Spends one if there is room. */
static inline bool rate_limiter_admit(struct rate_limiter *limiter, struct rate_limiter_terms terms,
                                      int64_t now)
{
    bool has_room = rate_limiter_has_room(limiter, terms, now);
    rate_limiter_spend(limiter, has_room);
    return has_room;
}
