/* How the operator's commands reach live instances, through their admin sockets. */
#pragma once

#include "cli/client/http_call.h"
#include "common/state.h"

struct admin_client {
    char *state;
    struct strlist instances;
};

/* Fills a zeroed `admin` with the instance that --instance names, or else every live one. */
MUST_USE bool admin_client_open(struct admin_client *admin, const struct arguments *arguments,
                                struct error *err);
/* The same, but it fails if no instance is live. */
MUST_USE bool admin_client_open_live(struct admin_client *admin, const struct arguments *arguments,
                                     struct error *err);
void admin_client_close(struct admin_client *admin);
#define AUTO_ADMIN AUTO(admin_client_close)

/* `answer` has status 0 if none came. It waits up to 10 s for an instance that is starting. */
enum status admin_call(const char *state, const char *instance,
                       const struct client_request *request, struct client_answer *answer,
                       struct error *err);

/*
 * Adds the items of every instance's list at `path`, each with its "instance". Logs each instance
 * that does not answer, and returns whether all did.
 */
MUST_USE bool admin_list_all(json_t *items, const struct admin_client *admin, const char *path);

/* A list in the admin API whose items have ids, such as the sessions. */
struct admin_collection {
    const char *path;
    const char *noun, *command; /* for errors: an item's noun, and the command that lists them */
};

/*
 * Sends `request` to whichever instance has the item whose id is the first operand.
 * `request.path` is the part of the path after the id.
 */
enum status admin_call_item(const struct arguments *arguments,
                            const struct admin_collection *collection,
                            struct client_request request, struct client_answer *answer,
                            struct error *err);
