/* The variables and files that lead an agent's tools to Postern and hold its placeholders. */
#pragma once

#include "broker/session/session.h"

/*
 * Makes the session's placeholders, and sets "env", "files" and "placeholder_ids" in `description`.
 * `proxy` is an http:// URL, as the agent sees it.
 */
void env_describe(json_t *description, struct session *session, const char *proxy);
