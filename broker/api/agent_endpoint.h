/* The calls that the broker answers for agents. They arrive as messages from the proxy. */
#pragma once

#include "broker/api/router.h"

/* A call to the agents' API. */
void agent_endpoint_answer(struct api *api, const struct message_call *asked);

/*
 * Google's libraries trade whatever credentials file they find for an access token, at a URL that
 * most of them do not let anyone change. For an agent with a Google credential that request never
 * leaves: it is answered here with a minted token, which the agent could have had from the API.
 *
 * Returns false, having done nothing, for any other request or agent.
 */
bool agent_endpoint_answer_google(struct api *api, uint64_t id,
                                  const struct access_request *request);
