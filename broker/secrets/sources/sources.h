/* All that fetching a secret takes. A process has one, which follows the policy over reloads. */
#pragma once

#include <event2/event.h>

#include "broker/secrets/async/op.h"
#include "policy/policy.h"

struct sources {
    struct event_base *loop;
    const char *state;           /* the state directory */
    const struct policy *policy; /* the present one: keep nothing of it over a turn of the loop */
    struct http *http;           /* broker/httpclient/client.h; it follows the policy's network */
    struct store *store;         /* broker/secrets/store/store.h */
    struct vault *vault;
    struct commands *commands;
};

/* What the bytes are for, which says how they are tidied. Each becomes trimmed UTF-8 with no NUL.
 */
enum source_use {
    SOURCE_FOR_HEADER,    /* one line, long enough to scrub */
    SOURCE_FOR_LINE,      /* one line of any length, such as a client's secret */
    SOURCE_FOR_TEXT,      /* any lines, such as PEM or JSON */
    SOURCE_FOR_UNLOCKING, /* one line that must be as it was when it locked, even if mistyped */
    SOURCE_FOR_BYTES,     /* the exception: not tidied at all */
};

/* It borrows `state`, and opens nothing. Then comes sources_follow. */
void sources_open(struct sources *sources, struct event_base *loop, const char *state);
/* Borrows `policy` until the next time. The last one is still there, and errands go on. */
void sources_follow(struct sources *sources, const struct policy *policy);
/* Every errand has been dropped. Takes a zeroed struct. */
void sources_close(struct sources *sources);

/* Whether a fetch is sure to end before it returns, with no program run and nothing sent. */
bool sources_is_quick(const struct policy *policy, const struct source *source);

/* Gives the errand the tidied secret. `source` is needed only until this returns. */
void sources_fetch(struct sources *sources, const struct source *source, enum source_use use,
                   struct errand *errand);
/* The same on a thread, for a file or dotenv source whose last fetch said that it is remote. */
void sources_fetch_aside(struct sources *sources, const struct source *source, enum source_use use,
                         struct errand *errand);
