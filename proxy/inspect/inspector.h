/*
 * The proxy decides nothing. A check's filter reports what it finds in a body, and gives PART_NONE
 * until the broker has recorded that and answered.
 */
#pragma once

#include "proxy/exchange/validate.h"
#include "proxy/filter/filter.h"
#include "proxy/io/broker_rpc.h"

/* What an exchange lends to the filters of its checks. It outlives them. */
struct inspection {
    uint64_t exchange;
    struct task *task;
    struct request *request;
    struct failure *failure;
    bool is_held; /* for the operator; the broker bounds that wait, so the exchange does not */
};

/* Makes a check's filter, or gives `below`. `terms` lasts only for the call. */
typedef struct filter *check_fn(struct filter *below, struct inspection *inspection,
                                struct span terms);

/* Lives in a filter, and starts zeroed. It may be sent again once it is answered. */
struct inquiry {
    struct pending_rpc question;
    struct inspection *inspection;
    struct inspect_result *results; /* of the last answer, one for each subject */
    size_t count;
    struct buf reasons;
};

/* False, with nothing sent, if the subjects are over the limits in ipc/message.h. */
MUST_USE bool inquiry_send(struct inquiry *inquiry, struct inspection *inspection,
                           enum inspector_id inspector, struct inspect_item *items, size_t count);

static inline bool inquiry_is_waiting(const struct inquiry *inquiry)
{
    return inquiry->question.id != 0;
}

/* The first decision that refuses, or NULL. */
const struct inspect_result *inquiry_refusal(const struct inquiry *inquiry);
void inquiry_free(struct inquiry *inquiry);

/*
 * Ends the exchange for this reason, and gives the part for the filter to return. To answer in the
 * client's own protocol, call failure_answer next.
 */
struct part inspection_refuse(struct inspection *inspection, const struct inspect_result *decision);
