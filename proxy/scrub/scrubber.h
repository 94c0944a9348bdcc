/*
 * Turns every form of every secret in a stream of bytes into as many stars. The result, and the
 * count of redactions, do not depend on how the bytes are split, except that a form in lines of an
 * unusual width is missed if a piece ends inside it. A zeroed struct is ready for use.
 */
#pragma once

#include "common/buf.h"
#include "proxy/scrub/scrub_set.h"

struct scrubber {
    struct sender sender;
    struct buf held;     /* as it came, so that matches which overlap are all found */
    struct ranges marks; /* within `held` */
    size_t continued;    /* how much of `held` is the rest of a redaction that has been counted */
};

/*
 * Gives the bytes that may now go on, which may be part of `bytes` and otherwise live until the
 * next call. At the end of a message that is all of them, and the scrubber can take another.
 */
struct span scrubber_feed(struct scrubber *scrubber, struct span bytes, bool is_end,
                          uint64_t *redactions);
void scrubber_free(struct scrubber *scrubber);

/* Scrubs a complete text in place, and returns the number of redactions. */
uint64_t scrubber_whole(struct sender sender, char *text, size_t len);

/* Sorts them, and joins those that overlap into the one that starts first and is longest. */
void ranges_merge(struct ranges *ranges);
