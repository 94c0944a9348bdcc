/* One input of a credential: what its source last gave, how long that serves, and when to look. */
#pragma once

#include "broker/secrets/types/type.h"

/* Times are on the steady clock. A zeroed feed has no source, and is always usable. */
struct feed {
    struct source source;
    struct kind_input terms;
    /* A look has ended. If it has failed, `failure` says why until the function returns. */
    void (*looked)(struct feed *, bool has_changed, const struct error *failure);
    void *owner;

    char *text; /* in secret memory; NULL if it is absent or not known */
    int64_t look_at, valid_until, grace;
    int64_t came_at;   /* when the last look ended, if it succeeded; else 0 */
    unsigned failures; /* in a row */
    bool is_looking, is_quick;
    bool is_remote; /* as the last look that succeeded found its file */
    struct errand errand;
};

/* Whether an ended errand gives an input that the kind can work with. */
bool feed_accepts(const struct kind_input *terms, const struct source *source,
                  const struct errand *errand);

/* Gives it a source, or NULL, and makes a look due. Returns whether it was the same already. */
bool feed_bind(struct feed *feed, const struct source *source, struct kind_input terms);
/* What it has is no longer to be used. */
void feed_void(struct feed *feed);
/* Whether a look has succeeded at `since` or later. */
bool feed_has_come(const struct feed *feed, int64_t since);
/* What came after a wait began, at `since`, serves that wait however long the rest of it takes. */
bool feed_is_usable(const struct feed *feed, int64_t since, int64_t now);
/* Whether a look runs a program or goes over the network, and what it gives will keep. */
bool feed_is_worth_a_timer(const struct feed *feed);

void feed_look(struct feed *feed, struct sources *sources, int64_t now);
/* Takes the outcome of a fetch that another has made, even if it is unsettled. */
void feed_take(struct feed *feed, struct errand *errand);

/* The wait after so many failures in a row. */
int64_t feed_back_off(unsigned failures);
