/*
 * Says when a connection gives back its empty buffers. Making and wiping them for each request
 * would cost a tenth of it, so they stay while they are in use. They go, between tasks, once it has
 * been quiet for a tenth to a fifth of a second. In a crowd the newest go at once, so that it takes
 * turns with a few buffers that are still in the CPU's cache.
 */
#pragma once

#include <sys/queue.h>

#include "common/base.h"

/* Lives inside the owner of the buffers, which sets `shed` and zeroes the rest. */
struct sweepable {
    /* `is_quiet` is false if it is only the crowd that asks. */
    void (*shed)(struct sweepable *, bool is_quiet);
    bool is_listed, was_used;
    TAILQ_ENTRY(sweepable) in_list;
};

void sweep_add(struct sweepable *owner);
/* Must come before the owner's memory is freed. */
void sweep_remove(struct sweepable *owner);

static inline void sweep_note_use(struct sweepable *owner)
{
    owner->was_used = true;
    if (!owner->is_listed)
        sweep_add(owner);
}
