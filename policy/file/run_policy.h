/*
 * The policy of one `postern run` is an optional file, and the flags as a JSON document (the option
 * `run` of load.h). Every key is optional:
 *
 *     {"agent": NAME, "service": [NAME], "secret": ["VAR@RULE"],
 *      "allow": [RULE], "deny": [RULE], "ask": [RULE], "role": NAME, "principal": WHO,
 *      "writable": [PATH],              the workspace and --write: no program there is ever run
 *      "registries": {COMMAND: [URL]},  as in struct load_options
 *      "chosen_sources": {NAME: WHERE}} likewise
 *
 * The first load fills in the last two keys, and "agent" if it takes the file's only one, so that a
 * reload makes the same choices.
 */
#pragma once

#include <stdbool.h>

/* Whether this is the name of an agent that was made from flags alone. */
bool policy_is_flags_agent(const char *name);
