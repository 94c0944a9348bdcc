/* How commands that agents run reach their own session, with no state directory, policy or home. */
#pragma once

#include "cli/client/http_call.h"

/* Posts through POSTERN_SOCKET or, if that cannot be reached, through HTTP_PROXY. */
enum status agent_api_post(const char *path, const json_t *body, struct client_answer *answer,
                           struct error *err);
