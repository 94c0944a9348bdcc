/* The lines in which two texts differ, in the unified format. */
#pragma once

#include <stdio.h>

#include "common/span.h"

struct diff_counts {
    size_t added, removed;
};

/*
 * Prints the hunks on `out`, unless it is NULL. Bytes that a terminal would interpret or hide are
 * printed as \xNN; tabs, and a carriage return at the end of a line, stay.
 */
struct diff_counts diff_texts(struct span before, struct span after, FILE *out);
