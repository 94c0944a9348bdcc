/* One call to Vault's API, and the meaning of its response. */
#pragma once

#include "broker/httpclient/client.h"
#include "broker/secrets/async_op.h"
#include "broker/secrets/secret_json.h"

#define VAULT_FORBIDDEN 403

/*
 * Of `settings`, only the address and the namespace count. `path` follows /v1/, and is not escaped.
 * `token` may be NULL. `body` is JSON, or NULL for a GET.
 */
struct http_call *vault_call(struct http *http, const struct vault_settings *settings,
                             const char *path, const struct secret *token,
                             const struct secret *body, http_done_fn *done, void *context);

/* Sets `*document` if the result is ASYNC_OK, and else fills `err`. */
enum async_status vault_parse_response(const struct http_response *response, json_t **document,
                                       struct error *err);
