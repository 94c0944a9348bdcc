/*
 * The agent's side of `postern verify`: the command of a real run. It knows no secret. All that it
 * can read goes to standard output, for broker/secrets/commands/secret_search.c, and its checks go
 * to standard error.
 *
 * Its argument is a JSON object of parameters:
 *
 *     container  whether the back end is `users`
 *     workspace, state, sources   a path, a path, a list of paths
 *     roots, skipped              where its search starts, and the directories that it leaves out
 *     launcher   a process id, in a container
 *     nonce, targets              see net_probe.h
 *     unlisted   ADDRESS:PORT of a listener to ask the gateway for
 */
#pragma once

#include "common/strlist.h"
#include "sandbox/verify/verify_check.h"

/* The launcher plants a decoy in each of these, which the search must find. */
#define PROBES_DECOY_VARIABLE "POSTERN_DECOY"
#define PROBES_DECOY_FILE ".postern-decoy"
#define PROBES_ENVIRONMENT "the environment"

/* Takes the parameters as text, and gives the exit status. */
int probes_main(const char *text);
