/* The variables and files that point an agent's tools at Postern and hold its placeholders. */
#pragma once

#include "broker/session/session.h"

/*
 * Makes the session's placeholders, and sets "env", "files" and "placeholder_ids" in `description`.
 * `proxy` is an http:// URL, as the agent sees it.
 */
void environment_describe(json_t *description, struct session *session,
                          struct secret_cache *secrets, const char *proxy, bool is_sandboxed);

/* A new object: by credential, the variables that hold its placeholder. */
json_t *environment_list_token_variables(const struct agent *agent);
