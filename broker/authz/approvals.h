/*
 * Questions that wait for the operator's yes or no, and the gate for `ask` rules. Each step is an
 * audit record; a body or a query is shown to the operator, and never recorded.
 */
#pragma once

#include "broker/authz/gates.h"
#include "broker/authz/notify.h"

/* How many may wait at once, of one session and of all. */
#define APPROVALS_SESSION_MAX 64
#define APPROVALS_MAX 4096

ALLOCATES struct approvals *approvals_new(struct runtime *runtime, struct counters *counters,
                                          struct notifier *notifier);
/* No approval may be left. */
void approvals_free(struct approvals *approvals);
/* For a session that has ended, and has no approval left. */
void approvals_forget_session(struct approvals *approvals, const struct session *session);

/*
 * `rules` says why the operator is asked, one reason to a line, such as "agent coder: POST
 * api.example.com/refunds". `approve --session` covers later questions with exactly that text.
 *
 * Returns the grant if that has happened, and then records it. Otherwise NULL.
 */
const struct session_grant *approvals_cover(struct approvals *approvals,
                                            const struct inflight *inflight, const char *rules);

/*
 * Asks the operator, and activates `wake` when there is an outcome. Free the approval before its
 * request is aborted or closed. NULL, with a refusal, if too many wait already.
 */
MUST_USE struct approval *approval_new(struct approvals *approvals, const struct inflight *inflight,
                                       const char *rules, struct event *wake,
                                       struct decision *decision);
void approval_set_preview(struct approval *approval, const struct message_preview *preview);
enum gate_answer approval_outcome(const struct approval *approval, struct decision *decision);
/* Withdraws it if it still waits. Takes NULL. */
void approval_free(struct approval *approval);

/* For the operator. */

size_t approvals_count_waiting(const struct approvals *approvals);
/* A new list, oldest first, as the admin API shows it. */
json_t *approvals_list(const struct approvals *approvals);
struct approval *approvals_find(const struct approvals *approvals, struct span id);
/*
 * For the session, it becomes a grant: of the host, if the request is unlisted. If that has no room
 * or the record cannot be written, this fails and the approval goes on waiting.
 */
MUST_USE bool approval_approve(struct approval *approval, bool for_session, struct error *err);
/* For an unlisted request, it also rejects those of the session that wait for the same host. */
void approval_reject(struct approval *approval);

/* As in records and metrics. */
const char *approval_step_name(enum approval_step step);
