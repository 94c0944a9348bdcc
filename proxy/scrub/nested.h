/*
 * Finds secrets under several layers of escapes, such as JSON inside JSON, under HTML's character
 * references, and across line breaks. Each layer is undone in a copy, which is searched as plain
 * text. What is undone never depends on a secret, so neither does the time that it takes.
 */
#pragma once

#include "proxy/scrub/scrub_set.h"

/* How many layers of escapes are undone, in any order. Line breaks are taken out beneath them. */
#define NESTED_DEPTH_MAX 3

typedef void nested_search(void *context, struct span text, struct ranges *found);

/*
 * Adds what `search` finds in each such reading of `text`, as places in `text`. It leaves out the
 * text as it is, and under one layer of JSON or percent escapes, which the caller reads in place.
 */
void nested_find(struct span text, nested_search *search, void *context, struct ranges *found);
