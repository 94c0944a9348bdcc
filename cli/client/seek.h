/* For what lives in one instance, without the operator having to know which. */
#pragma once

#include "cli/client/admin_api.h"

/* Adds the items of every instance's list at `path`, each with its "instance". Logs failures. */
MUST_USE bool seek_all(json_t *items, const struct admin_client *admin, const char *path);

struct seek_kind {
    const char *path;           /* of their list */
    const char *name, *command; /* what an error calls one, and the command that shows them */
};

/* Sends `change` to whichever instance has the first operand. `change.path` follows the item's. */
enum status seek_change(const struct arguments *arguments, const struct seek_kind *kind,
                        struct client_request change, struct client_answer *answer,
                        struct error *err);
