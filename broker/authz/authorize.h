/* Answers the proxy's two questions about traffic. Nothing that the proxy says is taken on trust.
 */
#pragma once

#include "broker/authz/decision.h"

struct broker;

/* Refuses at once, or opens a passage whose lease goes out when its record is written. */
void authorize_request(struct broker *broker, const struct message_authorize *asked);

/* A CONNECT opens no connection to anywhere: the requests inside it are judged one by one. */
void authorize_connect(struct broker *broker, const struct message_open *asked);

/* Refuses a request that has no session, or is beyond its allowance, from which it spends. */
MUST_USE bool authorize_caller(const struct request *request, struct decision *decision);
/* Records or counts a refusal, and sends it as the answer to `id`. */
void authorize_refuse(struct broker *broker, uint64_t id, const struct request *request,
                      struct span host, struct decision *decision);
