/*
 * A check or change on one direction of an exchange. Filters form a stack. Each reads parts from
 * the one below and returns parts of its own, so it can change heads, hold or rewrite data, and
 * turn the rest of a message into an error. A filter that has used input but has no output yet
 * returns PART_AGAIN, so that each read does a bounded amount of work.
 *
 * A request's head stays with its exchange, so its PART_HEAD has no `head`: it only says that the
 * head may now be sent. Until the top filter returns that part, nothing is dialled.
 */
#pragma once

#include "proxy/codec/stream.h"
#include "proxy/io/quota.h"

struct filter {
    struct filter *below;
    struct part (*read)(struct filter *);
    void (*free)(struct filter *); /* NULL for the bottom, which its owner frees */
    uint64_t session;              /* set only in the bottom: the session that pays for memory */
};

/* Empty data: read again. */
#define PART_AGAIN ((struct part){.kind = PART_DATA})
/* No part yet: the exchange's task is woken when there may be one. */
#define PART_WAIT ((struct part){.kind = PART_NONE})

static inline struct part part_data(struct span data)
{
    return (struct part){.kind = PART_DATA, .data = data};
}

static inline struct part filter_read(struct filter *filter)
{
    return filter->read(filter);
}

/* Frees a part that has been read, and returns an error to take its place. */
static inline struct part filter_reject(struct part part, enum refusal refusal, const char *why)
{
    head_free(part.head);
    return part_error(refusal, why);
}

/*
 * Sets `charge` to `size` bytes of the memory quota of the session that `filter` works for. False,
 * with the part to return in `*error`, if the charge has grown and the session is over its quota.
 * End a charge with memory_release.
 */
MUST_USE bool filter_charge(const struct filter *filter, struct charge *charge, size_t size,
                            struct part *error);

/* Frees a stack from its top. Takes NULL. */
void filter_free(struct filter *top);
