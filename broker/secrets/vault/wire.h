/* One call to Vault's API, and what its answer means. */
#pragma once

#include <jansson.h>

#include "broker/httpclient/client.h"
#include "broker/secrets/sources/sources.h"

#define VAULT_TIME_LIMIT (10 * CLOCK_SECOND)
#define VAULT_FORBIDDEN 403

/* Of `settings`, only the address and the namespace count. `token` and `body` may be NULL. */
struct http_call *vault_send(struct http *http, const struct vault_settings *settings,
                             const char *path, const char *token, const json_t *body,
                             http_done_fn *done, void *context);

/* Sets `*document` if the outcome is OK, and else the error. */
enum errand_outcome vault_read_answer(const struct http_answer *answer, json_t **document,
                                      struct error *err);
