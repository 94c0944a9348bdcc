/*
 * json:PATH#FIELD. A field is keys with dots between them. A key may have dots of its own, and the
 * keys after a JWT name its claims. Only the named fields leave this file, so a refresh token
 * beside them is never kept, spent or sent (P5).
 */
#pragma once

#include "broker/secrets/async_op.h"
#include "common/json.h"

/*
 * Sets `*value` to the source's field in `file`, and shortens `lifetime` to a login's expiry. A
 * login that has ended, has expired or is for another account gives ASYNC_REFUSED.
 */
enum async_status json_source_find(const struct source *source, const struct secret *file,
                                   struct secret **value, struct lifetime *lifetime,
                                   struct error *err);

/* The answer to a question about a login in `file`, as in load_options.h. */
MUST_USE json_t *json_source_describe(const json_t *question, const struct secret *file);
