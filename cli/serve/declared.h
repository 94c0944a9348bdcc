/*
 * A session that `serve` is told to have from its start, for an agent in another container. Its
 * variables lie in its directory, where `postern enter` finds them with no shell and no admin
 * socket.
 */
#pragma once

#include <jansson.h>

#include "cli/cmdline/command.h"
#include "cli/supervisor/instance.h"

struct declared_session {
    const char *agent, *dir; /* both or neither; they belong to argv */
};

/* Reads --session and --session-dir. */
MUST_USE bool declared_parse(struct declared_session *declared, const struct arguments *arguments,
                             struct error *err);

/* Whether an earlier `serve` has left the session behind, so that its agent may be at work. */
bool declared_is_saved(const struct declared_session *declared);

/*
 * Makes the session in a ready instance, unless it has survived from an earlier start. `*id` gets
 * its id, for mem_free, and stays NULL without --session.
 */
MUST_USE bool declared_ensure(const struct declared_session *declared,
                              const struct instance *instance, char **id, struct error *err);

/* {"version", "id", "dir", "env", "files"} from a session's directory, or NULL. */
MUST_USE json_t *declared_read(const char *dir, struct error *err);
