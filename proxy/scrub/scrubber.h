/* Replaces every secret in a response by as many stars (P1). It only knows where secrets stand. */
#pragma once

#include "common/buf.h"
#include "proxy/filter/filter.h"
#include "proxy/scrub/scrub_set.h"

/* Shared by the filters that scrub one response, which it outlives. */
struct scrubbing {
    struct scrub_scope scope;
    uint64_t redactions;
    bool has_changed_body;
};

/* Scrubs a complete text in place. */
void scrub_text(struct scrubbing *scrubbing, char *text, size_t len);

/*
 * Scrubs a text that comes in pieces. Neither the result nor the count of redactions depends on how
 * the text is split, except that a secret that is broken into lines, other than base64 of a usual
 * width, is missed if a piece ends inside it. Set `scrubbing`, and zero the rest.
 */
struct scrubber {
    struct scrubbing *scrubbing;
    struct buf held;              /* not yet starred, so that overlapping matches are all found */
    struct scrub_matches matches; /* within `held` */
    size_t counted; /* how much of `held` is the rest of a redaction already counted */
};

/*
 * Returns the bytes that may now go on. They are part of `bytes`, or live until the next call. With
 * `is_end` nothing is held back, and the scrubber is ready for another text.
 */
struct span scrubber_feed(struct scrubber *scrubber, struct span bytes, bool is_end);
void scrubber_free(struct scrubber *scrubber);

/* The token that stands for a secret in a URL. */
struct url_token {
    uint64_t secret_id;
    struct span token;
};

/*
 * Scrubs a response's heads, body and trailers. In a field, a secret that is part of a URL of its
 * own host becomes its token instead of stars, if `tokens` has one. The tokens are copied.
 */
struct filter *filter_scrub(struct filter *below, struct scrubbing *scrubbing,
                            const struct url_token *tokens, size_t token_count);
