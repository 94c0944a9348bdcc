/*
 * Finds secrets under several layers of escapes, such as JSON inside JSON, under HTML's character
 * references, and across line breaks. Each layer is undone in a copy, which is searched as plain
 * text. The decoding does not depend on any secret, so neither does its time.
 */
#pragma once

#include "common/span.h"
#include "proxy/scrub/match.h"

/* How many layers of escapes are undone, in any order. Line breaks are removed beneath them. */
#define NESTED_DEPTH_MAX 3

/* Whether `text` has a line break, or a character that can start an escape. */
bool nested_has_layer(struct span text);

typedef void nested_search_fn(void *context, struct span text, struct scrub_matches *found);

/*
 * Calls `search` on each decoding of `text`, and adds its matches as places in `text`. It skips the
 * text itself and a single layer of JSON or percent escapes, which the caller reads without a copy.
 */
void nested_find(struct span text, nested_search_fn *search, void *context,
                 struct scrub_matches *found);
