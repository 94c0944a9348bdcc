/*
 * The broker's half of an inspector, which judges the items that the proxy's half finds in a body.
 * An inspector is one file and one row in inspection.c. None can allow what the rules do not.
 */
#pragma once

#include "broker/authz/decision.h"

struct inspector_judge {
    /*
     * Whether the request needs the inspector. If so, it may add the settings for the proxy's half
     * to `config`. It runs for every lease, so it must be cheap unless the agent has the key.
     */
    bool (*applies)(const struct access_request *, struct match_budget *, struct buf *config);
    /*
     * May be NULL. Gives `judge` its `entries`, as one block for mem_free. It runs once for all the
     * items of a message, which share one request's budget, and is shown the last of them.
     */
    void *(*find_entries)(const struct access_request *, const struct inspect_item *last,
                          struct match_budget *);
    /*
     * Leaves the decision alone to allow, or refuses, or adds a reason to `ask` to have the
     * operator asked, who is shown the item's detail. The item is an attacker's, and the policy may
     * be newer than the lease. It changes nothing else, since it may be called again.
     */
    void (*judge)(const struct access_request *, const void *entries, const struct inspect_item *,
                  struct decision *, struct buf *ask);
    /* The event of an item's audit record, or NULL for none. */
    const char *(*event)(const struct inspect_item *);
    /* Adds fields to that record, which has session, agent, id, verdict and error. */
    void (*record)(struct audit *, const struct access_request *, const struct inspect_item *);
};

extern const struct inspector_judge mcp_inspector_judge, git_inspector_judge, scan_inspector_judge;
