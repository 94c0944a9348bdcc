/* The operator's answers. No route of the agents' door leads here. */
#include "broker/api/router.h"

static struct approval *subject(struct api_call *call)
{
    struct approval *approval = approvals_find(&call->broker->approvals, call->id);
    if (!approval)
        API_FAIL(call, API_NOT_FOUND, "no request %.*s waits; `postern approvals` shows all",
                 SPAN_ARGS(span_head(call->id, 64)));
    return approval;
}

bool api_list_approvals(struct api_call *call)
{
    return api_answer(call, 200, approvals_list(&call->broker->approvals));
}

bool api_approve(struct api_call *call)
{
    struct approval *approval = subject(call);
    REQUIRE(approval);
    if (!approvals_approve(approval, json_is_true(json_object_get(call->body, "session"))))
        return api_fail_to_record(call);
    return api_answer(call, 204, NULL);
}

bool api_reject(struct api_call *call)
{
    struct approval *approval = subject(call);
    REQUIRE(approval);
    approvals_reject(approval);
    return api_answer(call, 204, NULL);
}
