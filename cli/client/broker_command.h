/* Hands a command that needs secrets to postern-broker: see broker/secrets/commands/oneshot.h. */
#pragma once

#include <jansson.h>

/*
 * Becomes postern-broker, or returns an exit status. `config` and `state` are the flags, or NULL.
 * It takes `arguments`, an object, which goes into argv and so holds no secret.
 */
int once_exec(const char *command, const char *config, const char *state, json_t *arguments);
