/* What exchange.c, which owns an exchange, shares with forward.c. */
#pragma once

#include "proxy/inspect/inspector.h"
#include "proxy/io/current_limits.h"
#include "proxy/io/memory_quota.h"
#include "proxy/upstream/pool.h"

/* After this many parts one way, other tasks have their turn. */
#define PARTS_PER_RUN 32

/* One direction: parts come from a stream, through filters, until its end. */
struct flow {
    struct filter bottom;
    struct filter *top;
    struct stream *from;
    uint64_t bytes;
    bool owes_head, has_ended;
};

struct exchange {
    struct task task;
    enum {
        AUTHORIZING,
        PREPARING, /* filters may read the body before they let the head go */
        RECORDING, /* the request is to be sent again, once the broker has recorded that */
        CONNECTING,
        FORWARDING
    } phase;
    struct request request;
    struct pending_rpc question;
    struct failure failure;
    bool was_refused, was_answered; /* by the broker, which then expects no report */

    struct ticket ticket;
    struct flow up, down; /* from the client, and from the upstream */
    struct filter *preview;
    struct inspection inspection;
    bool drops_cookies;
    unsigned retries_left;
    struct buf replay;
    struct charge charge;

    unsigned status; /* of the final head that the client was given */
    struct scrubbing scrubbing;
};

static inline void exchange_note_progress(struct exchange *self)
{
    task_set_deadline(&self->task,
                      current_limit(self->status ? LIMIT_STALL_TIMEOUT : LIMIT_RESPONSE_TIMEOUT));
}
