/*
 * Loads a policy. The loader starts no program, writes nothing and keeps no state: the result
 * depends only on the options, the environment and the files that `files` lists.
 */
#pragma once

#include <jansson.h>

#include "policy/file/diagnostics.h"
#include "policy/policy.h"

#define POLICY_FILE_MAX (16 * MIB)
/* Rules, names and other values that take effect, with aliases and services expanded. */
#define POLICY_VALUES_MAX ((size_t)400000)

/* Every pointer may be NULL. The JSON values are objects, and the loader borrows them. */
struct load_options {
    const char *path; /* of the policy file */
    /* The flags of `postern run` (run_policy.h). The policy then has a `run_agent`. */
    json_t *run;

    /*
     * By path, each file that the loader has looked at: its bytes in base64, or only whether it
     * exists. The loader believes the entries that it finds and adds the others, so the same object
     * gives the same policy again.
     */
    json_t *files;
    /* The answers of package clients: see registry.h. A run has them in its document instead. */
    json_t *registries;
    /* By credential, which of its several sources last existed. It is read and updated. Likewise.
     */
    json_t *chosen_sources;

    bool skips_services;             /* for a command that runs no agent */
    struct diagnostics *diagnostics; /* gets every error in the file */
    /*
     * Gets each question for a package client that `registries` does not answer. If it gets any,
     * the policy is incomplete. Without it, such a question is an error. See policy_load_asking.
     */
    json_t *unanswered;
};

/* NULL on failure. `err` then has the first error, or says why the file cannot be read. */
MUST_USE struct policy *policy_load(const struct load_options *options, struct error *err);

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
