/*
 * Checks on bodies. A lease names the inspectors that the proxy must run. They report items, such
 * as tool calls, and each is judged, perhaps held for the operator, recorded, and only then
 * answered.
 */
#pragma once

#include "broker/authz/approvals.h"

ALLOCATES struct inspections *inspections_new(struct runtime *runtime, struct approvals *approvals);
void inspections_free(struct inspections *inspections);

/* The memory that a lease's `checks` point to. A zeroed struct is empty. */
struct inspection_configs {
    struct buf items[INSPECTOR_COUNT];
};

void inspection_configs_free(struct inspection_configs *configs);

/* Puts on a lease the inspectors that its request needs. */
void inspection_configure(struct inflight *inflight, struct match_budget *budget,
                          struct inspection_configs *configs, struct message_lease *lease);
/* For review.h: the same inspectors, each with its settings. */
void inspection_list_requirements(const struct access_request *request, struct requirements *list);

/* Answers an INSPECT, now or later. `inflight` is NULL if its exchange has no lease any more. */
void inspection_answer(struct inspections *inspections, struct inflight *inflight,
                       const struct message_inspect *asked);
/* Has the request's items that wait for the operator judged again, from the loop. */
void inspection_review(struct inspections *inspections, const struct inflight *inflight);
/* Drops them, for a request that is being aborted or closed. */
void inspection_cancel(struct inspections *inspections, const struct inflight *inflight);
