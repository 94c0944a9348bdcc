/* What is said to OPA's Data API, and what its answers mean (docs/governance.md). */
#pragma once

#include "broker/authz/opa.h"
#include "broker/httpclient/client.h"

/* Adds the body of a query about the passage's request, as if it had this method. */
void opa_add_input(struct buf *out, const struct inflight *inflight, struct span method);

/* Unless the outcome is OPA_ALLOW, adds why to `reason`; a no may come without one. */
enum opa_outcome opa_read_answer(const struct http_response *answer, struct buf *reason);
