/*
 * Google's libraries trade whatever credentials file they find for an access token, at a URL that
 * most of them do not let anyone change. For an agent with a Google credential that request never
 * leaves: it is answered here with a minted token, which the agent could have had from the API.
 */
#pragma once

#include "broker/authz/judge.h"

struct broker;

/* Returns false, having done nothing, for any other request or agent. */
bool google_door_answer(struct broker *broker, uint64_t id, const struct request *request);
