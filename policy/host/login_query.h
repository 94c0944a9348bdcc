/* Finds out whether the user has a login. P1: the calling process never sees its secret. */
#pragma once

#include <jansson.h>

#include "policy/policy.h"

/* A new answer to a question about a login; load_options.h has both. It blocks, for a bounded time.
 */
json_t *login_query(const struct policy *policy, const json_t *question);
