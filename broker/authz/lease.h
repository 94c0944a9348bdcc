/* The life of an allowed request after its record: the lease, an abort if need be, and the end. */
#pragma once

#include "broker/authz/inflight.h"

struct broker;

/* For broker_settle alone: the passage's record is written, or it is lost. */
void lease_grant(struct broker *broker, struct inflight *inflight);
void lease_withhold(struct broker *broker, struct inflight *inflight);

/*
 * Aborts the session's open exchanges that would now be refused. A token that has merely expired or
 * is used up stops nothing. Call broker_settle before the change, so that no lease is still to go.
 */
void lease_review(struct broker *broker, struct session *session);
/* The same for a token that has been revoked, without judging the exchanges that lack it. */
void lease_abort_carriers(struct broker *broker, struct session *session, struct token *token);
/* After a reload: refuses each held request whose premises have changed. */
void lease_refuse_held(struct broker *broker, struct session *session);
/* `why` is the refusal's message. */
void lease_abort_all(struct broker *broker, struct session *session, enum refusal refusal,
                     const char *why);

/* The upstream has rejected the secrets that this exchange was leased. */
void lease_reject(struct broker *broker, uint64_t id);
/* Records that the request is to be sent once more, and then lets it go or stops it. */
void lease_resend(struct broker *broker, uint64_t id);

/* Records the response and closes the passage. */
void lease_finish(struct broker *broker, const struct message_report *report);
/* The same for all, when the proxy is gone. */
void lease_finish_all(struct broker *broker);
