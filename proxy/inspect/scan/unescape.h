/*
 * Undoes JSON's escapes and percent-encoding in a stream, however it is split and whatever its type
 * is said to be. Text is often JSON inside JSON or a URL inside a URL, so \\n counts as \n and
 * %2541 as %41. A zeroed struct is at the start.
 */
#pragma once

#include "common/buf.h"

struct unescape {
    struct buf percent, json; /* the input of each stage that may be the start of an escape */
};

/* Adds the unescaped text to `out`. An unfinished escape is held back, unless `is_end`. */
void unescape_feed(struct unescape *self, struct span text, bool is_end, struct buf *out);

static inline size_t unescape_held(const struct unescape *self)
{
    return buf_len(&self->percent) + buf_len(&self->json);
}

void unescape_free(struct unescape *self);
