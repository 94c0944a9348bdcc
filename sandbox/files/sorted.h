/* The binary search that the C library lacks: bsearch cannot say where a missing key belongs. */
#pragma once

#include <stddef.h>

/* The index of the first element that does not sort before `key`. The arguments are bsearch's. */
static inline size_t sorted_lower_bound(const void *key, const void *elements, size_t count,
                                        size_t size,
                                        int (*compare)(const void *key, const void *element))
{
    size_t low = 0, high = count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (compare(key, (const char *)elements + middle * size) > 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}
