/*
 * Checks on bodies. A lease names those that the proxy must run. Their filters report subjects,
 * such as tool names, and each is judged, perhaps held for the operator, recorded, and only then
 * answered. A check is one file and one row in inquiry.c. None can allow what the rules do not.
 */
#pragma once

#include "audit/writer.h"
#include "broker/authz/inflight.h"

struct broker;

struct inspector_judge {
    /*
     * Whether the request needs it. Runs for every lease, tunnels too, so it costs nothing unless
     * the agent has the key. It may point `terms` at bytes of the policy, which its filter is
     * given.
     */
    bool (*applies)(const struct request *, struct span *terms);
    /*
     * Leaves the ruling alone to allow, or refuses, or adds to `grounds` to ask the operator, who
     * is shown the subject's detail. The subject is an attacker's, and the policy may be newer than
     * the lease. It changes nothing else, for it may be called again.
     */
    void (*judge)(const struct request *, const void *entries, const struct inspect_item *,
                  struct decision *, struct buf *grounds);
    /* The event of a subject's record, or NULL for none. */
    const char *(*event)(const struct inspect_item *);
    /* Adds fields to that record, which has session, agent, id, verdict and error. */
    void (*record)(struct audit *, const struct request *, const struct inspect_item *);
    /*
     * If not NULL, gives `judge` its `entries`, as one block for mem_free. It runs once for all of
     * an inquiry's subjects, which share the steps of one request, and is shown the last of them.
     */
    void *(*find_entries)(const struct request *, const struct inspect_item *last);
};

extern const struct inspector_judge check_mcp, check_git, check_scan;

/* Puts on a lease the checks that its request needs, and notes them in the passage. */
void inquiry_order(struct inflight *inflight, struct message_lease *lease);
/*
 * Refuses if the policy now wants a check that the passage's lease does not have, or has on other
 * terms. Otherwise what waits for the operator is judged again, from the loop.
 */
MUST_USE bool inquiry_review(const struct inflight *inflight, struct decision *decision);

void inquiry_answer(struct broker *broker, const struct message_inspect *asked);
/* Drops what waits for the operator. It comes before a leased passage is aborted or closed. */
void inquiry_withdraw(struct inflight *inflight);
