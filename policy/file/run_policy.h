/*
 * The policy of one `postern run`: an optional file, and the flags as a JSON document, in which
 * every key is optional:
 *
 *     {"agent": NAME, "service": [NAME], "secret": ["VAR@RULE"],
 *      "allow": [RULE], "deny": [RULE], "ask": [RULE], "role": NAME, "principal": WHO,
 *      "writable": [PATH],            the workspace and --write: no program there is ever run
 *      "registries": {COMMAND: [URL]}, what package clients have answered
 *      "chosen_sources": {NAME: WHERE}} see struct load_terms
 *
 * `postern run` loads it first, and then sends the document to the broker. That first load fills
 * the last two keys, and "agent" if it takes the file's only one, so later loads choose no other.
 */
#pragma once

#include <jansson.h>

#include "policy/policy.h"

/* Like policy_locate, but having no file is no error: `*path` is then NULL. */
MUST_USE bool policy_locate_optional(const char *flag, char **path, struct error *err);

/*
 * The result has a `run_agent`. `config` may be NULL. With `may_ask`, it waits for the clients of
 * registries that the document lacks, and adds their answers.
 */
MUST_USE struct policy *policy_load_run(const char *config, json_t *document, bool may_ask,
                                        struct error *err);

/* Whether this is the name of an agent that was made from flags alone. */
bool policy_is_flags_agent(const char *name);
