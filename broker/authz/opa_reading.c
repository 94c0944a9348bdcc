#include "broker/authz/opa_reading.h"

#include "broker/broker.h"
#include "policy/rules/segment.h"

/* Servers disagree on whether such a divider ends the parameters, or is dropped with them. */
static bool has_divider_in_parameters(struct span path)
{
    for (struct span segment; segment_take(&path, 0, &segment);) {
        for (bool in_parameters = false; segment.len;) {
            int c = segment_take_char(&segment, READ_LOOSELY);
            if (in_parameters && (c == '/' || c == '\\'))
                return true;
            in_parameters |= c == ';';
        }
    }
    return false;
}

static enum gate_answer check(struct broker *broker, struct inflight *inflight,
                              struct decision *decision)
{
    if (!broker->policy->opa.url || !has_divider_in_parameters(inflight->request.target.path))
        return GATE_PASS;
    decision_refuse(
        decision, REFUSAL_BAD_REQUEST,
        "the path has %%2F or a backslash after a ';' in one segment, which servers read "
        "differently, so OPA cannot judge it; remove one of them");
    return GATE_REFUSE;
}

/* It holds nothing, so it has nothing to release. */
const struct gate gate_opa_reading = {check, NULL};
