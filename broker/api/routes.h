/* The API's calls about sessions, tokens and approvals. docs/ has their OpenAPI descriptions. */
#pragma once

#include "broker/api/router.h"

#define API_NOT_SAVED "this has taken effect, but a restart of Postern may undo it"
#define API_DRAINING "Postern is stopping"

extern const struct api_route api_agent_routes[], api_admin_routes[];

/* Runs a call of the operator's. The call has its answer afterwards. */
void api_call_admin(struct api_call *call, struct span method, struct span path, struct span body);
