/*
 * A session that `serve` is told to have from its start, for an agent in another container. Its
 * variables lie in its directory, where `postern enter` finds them with no shell and no admin
 * socket.
 */
#pragma once

#include <jansson.h>

#include "cli/cmdline/command.h"

struct declared {
    const char *agent, *dir; /* both or neither; they belong to argv */
    char id[64];             /* the session's, once it exists */
};

/* Reads --session and --session-dir. */
MUST_USE bool declared_parse(struct declared *declared, const struct arguments *arguments,
                             struct error *err);

/* Whether an earlier `serve` has left the session behind, so that its agent may be at work. */
bool declared_is_saved(const struct declared *declared);

/* Makes the session in a ready instance, unless it has survived from an earlier start. */
MUST_USE bool declared_ensure(struct declared *declared, const char *state, const char *instance,
                              struct error *err);

/* {"version", "id", "dir", "env", "files"} from a session's directory, or NULL. */
MUST_USE json_t *declared_read(const char *dir, struct error *err);
