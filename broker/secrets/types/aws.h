/*
 * `aws:`. The agent signs with a token for its key id, and the proxy signs the request again. P5:
 * the secret access key stays in the broker; a lease has a key for one day, region and service.
 * These functions check the signature that the agent has made.
 */
#pragma once

#include "ipc/auth.h"
#include "policy/credential.h"

/* Whether a query parameter is one in which a presigned URL names its key. */
bool aws_is_place(const struct auth_slot *slot);

/* Checks a scope that an agent wrote: DATE/REGION/SERVICE/aws4_request, for a day near `wall`. */
MUST_USE bool aws_check_scope(struct span scope, int64_t wall, struct error *err);

/* The entry of `deny_services` that the scope names, or NULL. */
const char *aws_denied_service(const struct type_config *config, struct span scope);
