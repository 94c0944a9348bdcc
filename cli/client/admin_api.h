/* How the operator's commands reach live instances, through their admin sockets. */
#pragma once

#include "cli/client/http_call.h"
#include "common/state.h"

struct admin_client {
    char *state;
    struct state_ids instances;
};

/* Fills a zeroed `admin` with the instance that --instance names, or else every live one. */
MUST_USE bool admin_client_open(struct admin_client *admin, const struct arguments *arguments,
                                struct error *err);
void admin_client_close(struct admin_client *admin);
#define AUTO_ADMIN AUTO(admin_client_close)

/* Fails if no instance is live. */
MUST_USE bool admin_require_any(const struct admin_client *admin, struct error *err);

/* `answer` has status 0 if none came. An instance that is starting gets a while to do so. */
enum status admin_call(const struct admin_client *admin, const char *instance,
                       const struct client_request *request, struct client_answer *answer,
                       struct error *err);
