/*
 * What waits for the operator's yes or no. Whoever holds a request asks here and is called back
 * with the outcome. Each step is an audit record; a body or a query is shown, and never recorded.
 */
#pragma once

#include <jansson.h>

#include "broker/authz/inflight.h"

#define APPROVAL_ID_LENGTH 8
/* How many may wait at once, of one session and of all. */
#define APPROVALS_SESSION_MAX 64
#define APPROVALS_MAX 4096

struct broker;
struct approval;

enum approval_step {
    APPROVAL_HELD,
    APPROVAL_APPROVED,
    APPROVAL_COVERED,
    APPROVAL_REJECTED,
    APPROVAL_TIMED_OUT,
    APPROVAL_WITHDRAWN,
    APPROVAL_STEP_COUNT,
};

/* As in records and metrics. */
const char *approvals_step_name(enum approval_step step);

/* Those of one instance. A zeroed struct is empty. */
struct approvals {
    LIST_HEAD(, approval) list; /* newest first */
    size_t count;
    int64_t quiet_until; /* see notice_give */
};

/* Those of one session. A zeroed struct is empty. */
struct consents {
    size_t waiting;
    struct table standing; /* by their grounds, the ids of approvals that last for the session */
};

/*
 * Called once, from the loop, when the approval is gone. `ruling->refusal` is REFUSAL_NONE for a
 * yes; otherwise the ruling is approval_denied or approval_timeout, with a message for the agent.
 */
typedef void approval_done_fn(void *context, struct decision *decision);

/* The texts are copied. */
struct approval_question {
    const struct inflight *inflight; /* withdraw the approval before this is aborted or closed */
    /*
     * Why it is asked, one reason to a line, such as "agent coder: POST api.example.com/refunds".
     * `approve --session` covers the later questions that have exactly this text.
     */
    const char *grounds;
    approval_done_fn *done;
    void *context;
};

/* Whether `approve --session` has answered already. If so, that is recorded, and nothing waits. */
bool approvals_cover(const struct inflight *inflight, const char *grounds);

/* NULL, with a refusal in `ruling`, if too many wait already. */
MUST_USE struct approval *approvals_hold(struct broker *broker,
                                         const struct approval_question *question,
                                         struct decision *decision);
/* Sets what the operator sees of the query and the body. */
void approvals_show_preview(struct approval *approval, const struct message_preview *preview);
/* Nobody waits for the answer any more, and `done` is not called. Takes NULL. */
void approvals_withdraw(struct approval *approval);

/* For the operator's door. A new list, oldest first, as docs/api.md describes it. */
json_t *approvals_list(const struct approvals *approvals);
struct approval *approvals_find(const struct approvals *approvals, struct span id);
/* False if the record cannot be written, and then it goes on waiting. */
MUST_USE bool approvals_approve(struct approval *approval, bool for_session);
void approvals_reject(struct approval *approval);
