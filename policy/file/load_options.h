/* The inputs of the policy loader. */
#pragma once

#include <jansson.h>

#include "policy/file/diagnostics.h"

#define POLICY_FILE_MAX (16 * MIB)
/* Rules, names and other values that take effect, with aliases and services expanded. */
#define POLICY_VALUES_MAX ((size_t)400000)

/*
 * The policy of one `postern run` is an optional file, and the flags as a JSON document (the option
 * `run` below). Every key is optional:
 *
 *     {"agent": NAME, "service": [NAME], "secret": ["VAR@RULE"],
 *      "allow": [RULE], "deny": [RULE], "ask": [RULE], "role": NAME, "principal": WHO,
 *      "writable": [PATH],              the workspace and --write: no program there is ever run
 *      "directory": [PATH],             the working directory, by its real name and the shell's
 *      "registries": {COMMAND: [URL]},  as in the options below
 *      "chosen_sources": {NAME: WHERE}} likewise
 *
 * The first load fills in the last two keys, and "agent" if it takes the file's only one, so that a
 * reload makes the same choices.
 */

/* Every pointer may be NULL. The JSON values are objects, and the loader borrows them. */
struct load_options {
    const char *path; /* of the policy file */
    /* The flags of `postern run`, as described above. The policy then has a `run_agent`. */
    json_t *run;

    /*
     * By path, each file that the loader has looked at: its bytes in base64, or only whether it
     * exists. The loader believes the entries that it finds and adds the others, so the same object
     * gives the same policy again.
     */
    json_t *files;
    /* The answers of package clients: see registry_answers. A run's are in its document. */
    json_t *registries;
    /* By credential, which of its several sources last existed; read and updated. Likewise. */
    json_t *chosen_sources;

    bool skips_services;             /* for a command that runs no agent */
    struct diagnostics *diagnostics; /* gets every error in the file */
    /*
     * Gets each question for a package client that `registries` does not answer. If it gets any,
     * the policy is incomplete. Without it, such a question is an error. See policy_load_asking.
     */
    json_t *unanswered;
};

/*
 * The answers so far, or NULL. By a client's command, with spaces between its words, they hold a
 * list of URLs, which an object of marks may end, or the text of an error. A question has the same
 * key, and is
 * {"command": [WORD], "script"?: TEXT, "settings": [PATH], "cache": [PATH], "writable": [PATH]},
 * where neither the client nor its settings may come from the writable paths.
 *
 * A question about a login is its own key, as compact JSON. It is {"login": [WORD], "timeout": MS},
 * or {"file": PATH, "field": FIELD, "expires"?: FIELD, "fields": {NAME: FIELD}}. The answer is
 * false if there is no such login, or the text of an error. Otherwise it is true for a command, and
 * {"fields": {NAME: TEXT}, "expires_at": MS or 0} for a file. No answer holds a secret.
 */
static inline json_t *registry_answers(const struct load_options *options)
{
    return options->run ? json_object_get(options->run, "registries") : options->registries;
}
