/* The places in a text where the scrubber has found secrets. */
#pragma once

#include "common/base.h"

struct scrub_match {
    size_t start, end;
    uint64_t secret_id;
    bool is_encoded; /* in hex or base64 */
};

/* Zeroed, it is empty. The owner frees `items`. */
struct scrub_matches {
    struct scrub_match *items;
    size_t count;
};
