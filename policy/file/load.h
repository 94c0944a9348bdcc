/*
 * Loads a policy. The loader starts no program, writes nothing and keeps no state: the result
 * depends only on the options, the environment and the files that `files` lists.
 */
#pragma once

#include "policy/file/load_options.h"
#include "policy/policy.h"

/* NULL on failure. `err` then has the first error, or says why the file cannot be read. */
MUST_USE struct policy *policy_load(const struct load_options *options, struct error *err);

/* Fails for a tcp:// rule that would bypass a credential's hosts, or a finer rule of the agent. */
MUST_USE bool policy_check_tunnel(const struct policy *policy, const struct agent *agent,
                                  const struct rule *rule, enum verdict verdict, struct error *err);

/* Whether this is the name of an agent that was made from a run's flags alone. */
bool policy_is_flags_agent(const char *name);

/*
 * Takes a flag's value as the file would take it under `key` in `sandbox`. It adds to a list and
 * replaces anything else. A relative `read` or `write` starts at the working directory. The error
 * does not name the flag.
 */
MUST_USE bool sandbox_settings_set(struct sandbox_settings *settings, struct policy *policy,
                                   const char *key, const char *value, struct error *err);

/* Takes an object of strings as the file would take it under `store`. Fills a zeroed struct. */
MUST_USE bool store_settings_parse(struct store_settings *store, const struct vault_settings *vault,
                                   json_t *flags, struct error *err);
