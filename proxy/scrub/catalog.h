/*
 * Every form of every secret, sorted, so that telling which of them stand at a place in a text
 * takes no longer when many begin alike. It does not own them. A zeroed struct is empty.
 */
#pragma once

#include "proxy/scrub/forms.h"
#include "proxy/scrub/scrub_set.h"

struct catalog {
    const struct form **forms;
    size_t count;
};

void catalog_add(struct catalog *catalog, const struct form *form);
void catalog_remove(struct catalog *catalog, const struct form *form);

/* Adds each form that starts at `start`, plain or with escapes, with the edges that it shares. */
void catalog_match(const struct catalog *catalog, struct span text, size_t start,
                   struct ranges *found);
